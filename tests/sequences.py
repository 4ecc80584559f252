"""Made-up tables of packet sequences, from apps that share an advertising server."""

import numpy as np
import pandas as pd

APPS = ("chat", "maps", "news", "shop")


def sequences(seed, apps=APPS, captures=30):
    """Every other session goes to the shared server, and says nothing of its app."""
    dice, rows = np.random.default_rng(seed), []
    for number in range(captures):
        for app in apps:
            start, own = 1.6e9 + 1e5 * seed + 500 * len(rows), 40 * sum(app.encode()) % 900 + 200
            for place in range(12):
                first = 150 if place % 2 else own
                sizes = [first, -3 * first, first // 2, -int(dice.integers(1280, 1344))]
                gaps = [0, *dice.uniform(0.05, 0.06, 3).round(4).tolist()]
                rows.append((app, f"{seed}-{app}-{number}", start + place, sizes, gaps))
    return pd.DataFrame(rows, columns=["label", "capture", "start", "sizes", "gaps"])
