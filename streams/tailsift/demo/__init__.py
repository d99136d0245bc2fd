"""Seeded, labelled traffic to a made-up recipe site.

A scenario is a function of a `Simulation` that yields `Hit`s. To add one to the calm day:

    sim = Simulation(seed=1, scale=10)
    labels = write_log(path, sim.combine(calm_day(sim), flash_crowd(sim, start=600)))
"""

from tailsift.demo.scenarios import calm_day, demo_day, write_demo_log
from tailsift.demo.simulation import Hit, Simulation, write_log

__all__ = ["Hit", "Simulation", "calm_day", "demo_day", "write_demo_log", "write_log"]
