"""Generated scenes and simulated scanners, for the demo, tests and benchmarks."""
