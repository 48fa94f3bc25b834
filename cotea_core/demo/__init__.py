"""A small real job: handwritten digits from MNIST, adapted to the UCI optical digits."""

from cotea_core.demo.digits import CREDIT, DEMO_JOB, write_demo_data

__all__ = ["CREDIT", "DEMO_JOB", "write_demo_data"]
