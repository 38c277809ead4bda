"""Simulated terrain, structures, noise and sensor effects, applied to real airborne tiles as augmentation."""
