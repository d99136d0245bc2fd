"""The files with which a server enforces an export. deploy/edge has links to them."""

from importlib.resources import files

from tailsift.settings.worker import Address, host_and_port

_NGINX = tuple(f"nginx-{block}.conf" for block in ("http", "server", "location", "nested"))
SNIPPETS = {"nginx": ("nginx/files", _NGINX), "haproxy": ("edge/exports", ("haproxy.lua",))}
_USUAL_ADDRESS = "127.0.0.1:9465"


def snippets_of(target: str, check: Address | None) -> dict[str, str]:
    """The text of each, by its name. `check` is where the server can reach tailsift."""
    (folder, names), address = SNIPPETS[target], host_and_port(check) if check else _USUAL_ADDRESS
    texts = {name: (files("tailsift") / folder / name).read_text() for name in names}
    return {name: text.replace(_USUAL_ADDRESS, address) for name, text in texts.items()}
