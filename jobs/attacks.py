"""`flowsift attacks` as a Ray job, with the same arguments."""

from flowsift.cli.job import run_as_job

if __name__ == "__main__":
    run_as_job("attacks")
