"""Draw the four figures of the manual's page on figures, as one picture.

python examples/figures.py docs/figures.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import roosig

model = roosig.load_model(Path(__file__).parent.parent / "data" / "demo.root")
masses = {"m": "105:155:101"}
# A heavier particle may be wider, so these points fill no rectangle.
plane = [
    {"m": m, "width": width} for m in range(110, 151, 2) for width in np.arange(1, 5, 0.5) if width < (m - 100) / 9
]

scan = roosig.scan(model, masses, expected="mu=1")
anywhere = roosig.global_significance(model, masses, method="gp", seed=1)
limits = roosig.upper_limit(model, scan=masses, method="asymptotic")

figure = Figure(figsize=(11.5, 8.6), layout="constrained")
axes = figure.subplots(2, 2).flat
roosig.plots.significance_map(roosig.scan(model, points=plane), axes[3])
roosig.plots.fit(scan, axes[1])
roosig.plots.local_p(scan, axes[0], global_from=anywhere)
roosig.plots.limit(limits, axes[2])
figure.savefig(sys.argv[1], dpi=110)
