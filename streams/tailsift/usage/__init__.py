"""Who takes what: the requests, bytes, server time and errors of each robot and campaign, and of people."""

from tailsift.usage.counting import UsageCounter
from tailsift.usage.records import CampaignUsage, Cost, RobotUsage, Usage

__all__ = ["CampaignUsage", "Cost", "RobotUsage", "Usage", "UsageCounter"]
