"""The summary MDP: clustering, compression, planning."""
