"""All sections of the settings, under their names in the file."""

from tailsift.settings.allowlists import AllowSettings, RobotSettings
from tailsift.settings.console import ConsoleSettings
from tailsift.settings.edge import EdgeSettings
from tailsift.settings.engine import CeilingSettings, JudgeSettings, StateSettings, WindowSettings
from tailsift.settings.kafka import KafkaSettings
from tailsift.settings.logs import LogSettings
from tailsift.settings.proxies import ProxySettings
from tailsift.settings.section import Section
from tailsift.settings.worker import AlertSettings, WorkerSettings


class Settings(Section, frozen=True):
    windows: WindowSettings = WindowSettings()
    state: StateSettings = StateSettings()
    judge: JudgeSettings = JudgeSettings()
    ceilings: CeilingSettings = CeilingSettings()
    robots: RobotSettings = RobotSettings()
    allow: AllowSettings = AllowSettings()
    logs: LogSettings = LogSettings()
    proxies: ProxySettings = ProxySettings()
    kafka: KafkaSettings = KafkaSettings()
    worker: WorkerSettings = WorkerSettings()
    alerts: AlertSettings = AlertSettings()
    edge: EdgeSettings = EdgeSettings()
    console: ConsoleSettings = ConsoleSettings()
