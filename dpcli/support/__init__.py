"""Which actions have precedent: neighbour counts, the radius, safe sets."""
