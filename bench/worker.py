"""One `tailsift worker` beside Kafka Streams, Quix Streams, plain Faust and the Kafka client alone.

    pip install -e '.[bench]'    # and a JDK, with Maven
    python bench/worker.py [LOG...]

It times every log that is named, those of a folder that have 100,000 lines, and a generated one. The headline
is the worst and the median beside Kafka Streams. The other peers run on the last log alone.

Each log is shipped to a throwaway broker, as JSON.
Each contender is a process that starts on that backlog and gets SIGTERM once the broker has an answer to
every request. The broker's CPU time is not counted.

tailsift, under its default settings, parses, scores some twenty terms, judges, publishes and checkpoints.
The three stream processors parse, keep five-minute counts of four fields with a changelog, and judge nothing.
The slower two get only the log's start. aiokafka copies the records without reading them.

Since their inputs differ in length, the contenders are compared net of start-up, which for each is the CPU
time of the same process on a topic of one request. The exit status is 1 if a target is missed.
"""

import argparse
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from logs import Log, add_arguments, head, headline, logs_of
from measure import TAILSIFT, Cost, check, measure, median
from rivals.consumers import FIELDS, PARTITIONS

sys.path.append(str(Path(__file__).resolve().parent.parent))
from tests.broker import NoBrokerError, jars_of, running_broker

RIVALS = Path(__file__).resolve().parent / "rivals"
TARGET, FEWEST_LINES = 100_000, 100_000
# The lines that each gets, and how many times its speed tailsift should have.
CONTENDERS = {
    "tailsift": (None, None),
    "kafka-streams": (None, 2.5),
    "quix": (400_000, 5),
    "faust": (20_000, 100),
    "aiokafka": (None, 0.35),
}


class Bench:
    def __init__(self, broker: str, folder: Path) -> None:
        self._broker, self._folder = broker, folder
        self._admin = KafkaAdminClient(bootstrap_servers=broker)
        self._consumer = KafkaConsumer(bootstrap_servers=broker, enable_auto_commit=False)

    def close(self) -> None:
        self._consumer.close()
        self._admin.close()

    def ship(self, log: Path, topic: str, lines: int | None = None) -> None:
        log = head(log, lines, self._folder) if lines else log
        flags = [f"--set=kafka.requests_topic={topic}", f"--set=kafka.partitions={PARTITIONS}"]
        measure([*TAILSIFT, "ship", log, "--broker", self._broker, *flags])

    def count(self, topic: str) -> int:
        partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]
        return sum(self._consumer.end_offsets(partitions).values())

    def run(self, contender: str, topic: str) -> Cost:
        group = f"bench-{secrets.token_hex(4)}"
        verdicts, pid_file, requests = f"{group}.verdicts", self._folder / "pid", self.count(topic)
        self._admin.create_topics({verdicts: {"num_partitions": PARTITIONS}}, wait_for_metadata=True)
        if contender == "faust":  # where it makes these itself, it may use one before it sees it, and fail
            tables = {f"{group}-{field}-changelog": {"num_partitions": PARTITIONS} for field in FIELDS}
            self._admin.create_topics(tables, wait_for_metadata=True)
        command = self._command(contender, topic, group)

        def stop_when_answered() -> None:
            while not ended.wait(0.1):
                if self.count(verdicts) >= requests:
                    os.kill(int(pid_file.read_text()), signal.SIGTERM)
                    return

        ended, watcher = threading.Event(), threading.Thread(target=stop_when_answered)
        watcher.start()
        try:
            # The shell notes its process id and becomes the command. Faust writes where it runs.
            cost = measure(["sh", "-c", 'cd "$0" && echo $$ >pid && exec "$@"', self._folder, *command])
        finally:
            ended.set()
            watcher.join()
        if (answers := self.count(verdicts)) != requests:
            raise SystemExit(f"{contender} gave {answers:,} answers to {requests:,} requests.")
        self._admin.delete_topics([verdicts])
        return cost

    def _command(self, contender: str, topic: str, group: str) -> list[str | Path]:
        if contender == "tailsift":
            names = {"group": group, "requests_topic": topic, "verdicts_topic": f"{group}.verdicts"}
            names["rules_topic"] = f"{group}.rules"  # A worker reads what the topic holds.
            flags = [f"--set=kafka.{key}={value}" for key, value in names.items()]
            return [
                "env",
                f"XDG_STATE_HOME={self._folder}",
                *TAILSIFT,
                "worker",
                "--broker",
                self._broker,
                *flags,
            ]
        if contender != "kafka-streams":
            return [sys.executable, RIVALS / "consumers.py", contender, self._broker, topic, group]
        classes = f"{jars_of(RIVALS / 'pom.xml') / '*'}{os.pathsep}{self._folder}"
        if not (self._folder / "Counts.class").exists():
            subprocess.run(["javac", "-cp", classes, "-d", self._folder, RIVALS / "Counts.java"], check=True)
        # Of its collectors, this one takes the least CPU time.
        return ["java", "-XX:+UseSerialGC", "-Xms1g", "-cp", classes, "Counts", self._broker, topic, group]


def side_by_side(bench: Bench, logs: list[Log], runs: int, rivals: list[str]) -> list[bool]:
    def cost_of(topics: dict[str, str]) -> dict[str, Cost]:
        rounds = [[bench.run(name, topic) for name, topic in topics.items()] for _ in range(runs)]
        return dict(zip(topics, map(median, zip(*rounds, strict=True)), strict=True))

    for count in (1, 20_000):
        bench.ship(logs[-1].path, f"first-{count}", count)
    bench.run("tailsift", "first-20000")  # compiles the kernels
    start_ups = cost_of(dict.fromkeys(["tailsift", *rivals], "first-1"))
    print(f"Median of {runs}. The last two columns are requests a CPU-second.")
    headings = ["requests", "CPU s", "start-up", "wall s", "peak MiB", "in all", "net"]
    gross, ratios = [], {name: dict[Log, float]() for name in rivals}
    for number, log in enumerate(logs):
        names = ["tailsift", *(name for name in rivals if name == "kafka-streams" or log is logs[-1])]
        topics, net = {name: f"log-{number}-{CONTENDERS[name][0]}" for name in names}, {}
        for topic, lines in {topic: CONTENDERS[name][0] for name, topic in topics.items()}.items():
            bench.ship(log.path, topic, lines)
        print(f"{log.name[:16]:<16}" + "".join(f"{heading:>10}" for heading in headings))
        for name, cost in cost_of(topics).items():
            requests, start_up = bench.count(topics[name]), start_ups[name].cpu_seconds
            net[name] = requests / (cost.cpu_seconds - start_up)
            gross += [requests / cost.cpu_seconds] * (name == "tailsift")
            print(
                f"  {name:<14}{requests:>10,}{cost.cpu_seconds:>10.2f}{start_up:>10.2f}"
                f"{cost.wall_seconds:>10.1f}{cost.peak_mib:>10.0f}"
                f"{requests / cost.cpu_seconds:>10,.0f}{net[name]:>10,.0f}",
                flush=True,
            )
        for name in names[1:]:
            ratios[name][log] = net["tailsift"] / net[name]
    return [
        check("In all, on the last log", gross[-1], "", at_least=TARGET),
        *(headline(f"Net, over {name}", ratios[name], CONTENDERS[name][1]) for name in rivals),
    ]


def main() -> None:
    rivals = list(CONTENDERS)[1:]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--runs", type=int, default=3, help="of each contender (default: 3)")
    parser.add_argument("--beside", nargs="*", choices=rivals, default=rivals, help="just these")
    arguments = parser.parse_args()
    if not all(path.exists() for path in (*arguments.logs, *arguments.generated)) or arguments.runs < 1:
        parser.error("give logs that exist, and at least one run")
    named = {path.name.removesuffix(".gz") for path in (*arguments.logs, *arguments.generated)}
    try:
        with (
            running_broker() as broker,
            tempfile.TemporaryDirectory() as folder,
            closing(Bench(broker.address, Path(folder))) as bench,
        ):
            logs = logs_of(arguments, Path(folder))
            if not (logs := [log for log in logs if log.lines >= FEWEST_LINES or log.path.name in named]):
                parser.error(f"no log has {FEWEST_LINES:,} lines; name a smaller one to time it")
            met = side_by_side(bench, logs, arguments.runs, arguments.beside)
    except NoBrokerError as error:
        raise SystemExit(str(error)) from None
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
