"""The parts of gpu.py. Only problem, contenders and worker need PyTorch."""
