"""The workers' challenge secret is in a topic of its own."""

import asyncio

from tailsift.bus.challenge_secret import shared_secret


def test_workers_that_start_together_or_later_all_take_the_first_secret(deployment):
    async def start(count):
        return await asyncio.gather(*(shared_secret(deployment.settings.kafka) for _ in range(count)))

    secrets = {*asyncio.run(start(3)), *asyncio.run(start(1))}
    assert secrets == {deployment.records("secret")[0].value.decode()}
    assert deployment.config("secret", "retention.ms") == "-1"
