"""The transition table, its layout as trajectories, its features and conditions on them."""
