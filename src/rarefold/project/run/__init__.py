"""Running a project: its stages, the processes behind them, and their results."""
