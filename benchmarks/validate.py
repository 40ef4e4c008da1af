"""The long accuracy checks behind docs/validation.md."""

import json
from functools import partial
from pathlib import Path

import numpy as np

import models
import random_scans
import random_workspaces
import roosig
import truths
from harness import main, row, table
from random_models import pull


def known_answers(find):
    """Each case of an expected.json: its arguments, q_obs, and p or the global p at some local Z."""
    print("| Case | Δq_obs | True p | roosig, 2% | Pull | Toys for 5% |\n|---|---|---|---|---|---|")
    for listing in (path for folder in find.keywords["folders"] if (path := Path(folder, "expected.json")).exists()):
        for name, case in json.loads(listing.read_text()).items():
            # The truths take each bin at its centre.
            options = {"precision": 0.02, "seed": 1, "bins": "centres"}
            model = roosig.load_model(listing.with_name(f"{name}.root"))
            for z, (p, error) in case.get("p_global", {None: (case.get("p"), 0)}).items():
                if z:
                    scan = dict([case["args"].split()[1].split("=")])
                    result = roosig.global_significance(model, scan, z_local=float(z), **options)
                else:
                    result = roosig.local_significance(model, two_sided="two-sided" in case["args"], **options)
                shift = (result.scan.q.max() if z else result.q_obs) - case["q_obs"]
                print(
                    f"| {name}{f', Z = {z}' if z else ''} | {shift:.4f} | {p:.4g} | {result.p_value:.4g} "
                    f"| {(result.p_value - p) / np.hypot(result.p_error, error):+.1f} "
                    f"| {result.n_toys * (result.relative_error / 0.05) ** 2:,.0f} |"
                )


def _print_scatter(name, results):
    p, error, toys = np.array([(result.p_value, result.p_error, result.n_toys) for result in results]).T
    ratio = p.std(ddof=1) / np.sqrt(np.mean(error**2))
    print(
        f"{name}: mean p {p.mean():.4g} ± {p.std() / len(p) ** 0.5:.1g}, "
        f"scatter / error {ratio:.2f}, at most {toys.max():.0f} toys",
        flush=True,
    )


def scatter(find):
    """The scatter of p over 200 seeds, over its reported error."""
    on_off, diphoton = roosig.load_model(models.b.on_off()), roosig.load_model(find("diphoton"))
    five = roosig.load_model(find("five_observables"))
    scan, truth = {"m": "105:155:101"}, truths.exact_on_off(18, 9, 3.0)[1]
    for name, run in {
        f"on_off (true p {truth:.4g})": lambda seed: roosig.local_significance(on_off, seed=seed, jobs=1),
        "diphoton": lambda seed: roosig.global_significance(diphoton, scan, z_local=5, seed=seed, jobs=1),
        "diphoton, 2%, thinned fits": lambda seed: roosig.global_significance(
            diphoton, scan, z_local=5, precision=0.02, seed=seed, jobs=1
        ),
        "five_observables, 10%": lambda seed: roosig.local_significance(
            five, z_local=5, precision=0.1, seed=seed, jobs=1
        ),
    }.items():
        _print_scatter(name, [run(seed) for seed in range(200)])


def random_models(_):
    pulls = np.array([pull(seed) for seed in range(500)])
    worst = np.abs(pulls).argmax()
    print(
        f"500 counting models: mean pull {pulls.mean():+.3f}, width {pulls.std():.3f}, "
        f"largest {pulls[worst]:+.2f} (seed {worst})"
    )


def workspaces(_):
    """Random models in several spellings, against their likelihoods in NumPy."""
    outcomes = [random_workspaces.check(seed) for seed in range(1014)]
    refused = sum(any(answer.refusal for answer in outcome.answers) for outcome in outcomes)
    wrong = [outcome for outcome in outcomes if outcome.faults]
    print(*wrong, f"{len(outcomes)} models: {len(wrong)} wrong, {refused} with a refused spelling", sep="\n")


def scans(_):
    """Random scans with systematics, against plain toys in NumPy."""
    pulls = np.array([random_scans.pull(seed, random_scans.truth(seed), precision=0.1) for seed in range(100)])
    print(f"100 scans: mean pull {pulls.mean():+.2f}, width {pulls.std():.2f}, largest {np.abs(pulls).max():.2f}")


def shifted_scatter(find):
    """The scatter of p over 100 seeds where an energy scale moves the signal and a background peak."""
    for path in (path for folder in find.keywords["folders"] if (path := Path(folder, "shared_scale.root")).exists()):
        model, options = roosig.load_model(path), {"bins": "centres", "precision": 0.1, "jobs": 1}
        for name, run in {
            "m = 127": partial(roosig.local_significance, model, set={"m": 127}, **options),
            "scan": partial(roosig.global_significance, model, {"m": "121:133:7"}, **options),
        }.items():
            _print_scatter(name, [run(seed=seed) for seed in range(100)])


def published_scatter(find):
    """The scatter of p over 50 seeds on ATLAS's sbottom likelihood, whose p at 3 sigma is (1.34 ± 0.03)e-4."""
    for path in (path for folder in find.keywords["folders"] if (path := Path(folder, "atlas_sbottom.root")).exists()):
        run = partial(roosig.local_significance, roosig.load_model(path), z_local=3, precision=0.1, jobs=1)
        _print_scatter("sbottom", [run(seed=seed) for seed in range(50)])


def bounded_fits(_):
    """On/off models whose fits end on a limit of the POI or the background, against exact sums."""
    table("On, off, tau, largest mu, largest b", "Z", "Mean pull", "Width", "Most toys for 5%")
    for case in ((60, 30, 3, 15, 200), (400, 120, 3, 200, 200), (90, 120, 3, 200, 50), (90, 120, 3, 200, 55)):
        model = models.b.bounded_on_off(*case)
        truth = np.exp(truths.exact_bounded_on_off(*case)[1])
        results = [roosig.local_significance(model, seed=seed, jobs=1) for seed in range(100)]
        pulls = np.array([(result.p_value / truth - 1) / result.relative_error for result in results])
        most = max(result.n_toys for result in results)
        row(str(case)[1:-1], f"{results[0].z:.1f}", f"{pulls.mean():+.2f}", f"{pulls.std():.2f}", f"{most:,}")


def field(find):
    model, scan = roosig.load_model(find("diphoton")), {"m": "105:155:101"}
    table("Scan", "Covariance", "Z = 2", "Z = 3", "Z = 4")
    for grid in (scan, {"m": "105:155:51", "width": "1:5:9"}):
        found = {
            method: roosig.field_covariance(model, grid, method=method, bins="centres")
            for method in ("asimov", "linear")
        }
        for method, covariance in found.items():
            p = (roosig.conditioned_p(covariance, z, precision=0.003, seed=1).p_value for z in (2, 3, 4))
            row(" × ".join(grid), method, *(f"{value:.4g}" for value in p))
        print(f"largest difference: {np.abs(found['asimov'].matrix - found['linear'].matrix).max():.1g}")
    asimov, toys = (roosig.field_covariance(model, scan, method=method, seed=1).matrix for method in ("asimov", "toys"))
    pulls = ((toys - asimov) * 2000**0.5 / (1 - asimov**2 + 1e-12))[np.triu_indices(101, 1)]
    print(f"2,000 fitted toys against asimov: root mean square pull {np.sqrt(np.mean(pulls**2)):.2f}")
    for path in (path for folder in find.keywords["folders"] if (path := Path(folder, "gross_vitells.root")).exists()):
        options = {"two_sided": True, "method": "gross-vitells", "z_local": 4, "seed": 1, "bins": "centres"}
        for covariance in ("asimov", "toys"):
            print(roosig.global_significance(path, {"m": "5:120:231"}, covariance=covariance, **options))


def field_against_toys(find):
    model, scan = roosig.load_model(find("highmass_unbinned")), {"mX": "700:3000:47"}
    field = roosig.global_significance(model, scan, method="gp", seed=1)
    table("Local Z", "`gp`", "`toys`", "toys / gp")
    for z in (3, 5):
        asymptotic = roosig.field_significance(field, z, seed=1).p_value
        toys = roosig.global_significance(model, scan, z_local=z, precision=0.02, seed=1)
        row(
            str(z),
            f"{asymptotic:.3g}",
            f"{toys.p_value:.3g}",
            f"{toys.p_value / asymptotic:.2f} ± {toys.p_error / asymptotic:.2f}",
        )


if __name__ == "__main__":
    main(
        __doc__,
        [
            known_answers,
            scatter,
            shifted_scatter,
            published_scatter,
            random_models,
            workspaces,
            scans,
            bounded_fits,
            field,
            field_against_toys,
        ],
    )
