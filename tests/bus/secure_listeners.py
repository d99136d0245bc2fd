"""TLS, SASL and access control for the tests' broker, beside its open listener."""

import subprocess

from tests.broker import HOST, free_ports

USER, PASSWORD = "tailsift", "open-sesame-42"
_WITH_PASSWORDS = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512"
_MODULE = "org.apache.kafka.common.security"


class SecureListeners:
    def __init__(self, folder):
        self.folder, self.addresses = folder, {}

    def configure(self, properties):
        """Add a listener for each secure protocol. Only the open one's clients may do everything."""
        for name in ("broker", "client", "stranger"):
            self._certify(name)
        protocols = ["SSL", "SASL_SSL", "SASL_PLAINTEXT"]
        self.addresses = {name: f"{HOST}:{port}" for name, port in zip(protocols, free_ports(3), strict=True)}
        for protocol, address in self.addresses.items():
            properties["listeners"] += f",{protocol}://{address}"
            properties["advertised.listeners"] += f",{protocol}://{address}"
            properties["listener.security.protocol.map"] += f",{protocol}:{protocol}"
        plain = f'{_MODULE}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        scram = f"{_MODULE}.scram.ScramLoginModule required;"
        for listener in ("sasl_ssl", "sasl_plaintext"):
            for mechanism, login in {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram}.items():
                properties[f"listener.name.{listener}.{mechanism}.sasl.jaas.config"] = login
        # Kafka's own validator takes unsigned tokens. A connection ends when its token does.
        bearer = "listener.name.sasl_ssl.oauthbearer"
        login = (
            f'{_MODULE}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"'
        )
        properties[f"{bearer}.sasl.jaas.config"] = f'{login} unsecuredValidatorRequiredScope="kafka";'
        properties[f"{bearer}.connections.max.reauth.ms"] = 3_600_000
        properties["listener.name.sasl_ssl.sasl.enabled.mechanisms"] = f"{_WITH_PASSWORDS},OAUTHBEARER"
        store = self.folder / "store.pem"
        store.write_bytes(
            (self.folder / "broker.key").read_bytes() + (self.folder / "broker.pem").read_bytes()
        )
        properties |= {
            "sasl.enabled.mechanisms": _WITH_PASSWORDS,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": store,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "client.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": f"RULE:^CN=client$/{USER}/,DEFAULT",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def _certify(self, name):
        command = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-days",
            "2",
        ]
        command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST}"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
