"""Does a simulation's cost grow with its size and no faster? It runs the market of examples/ for 20 rounds.

python benchmarks/market.py [--repeats 5]
"""

import argparse
import runpy
import tempfile
import time
from pathlib import Path

from rolebus import Runs

EXAMPLE = Path(__file__).parent.parent / "examples" / "market.py"
ROUNDS, SIZES = 20, (1_000, 10_000)


def timed(market_of, size, ledger):
    team = market_of(size, days=ROUNDS, ledger=ledger)
    # Everyone trades in every round, so that the work is in proportion to the size.
    trading = [role for role in team.env.roles.values() if hasattr(role, "value")]
    account = market_of.__globals__["Account"]
    team.env.state.accounts = {role.name: account(cash=1000, shares=ROUNDS) for role in trading}
    began = time.perf_counter()
    result = team.run_sync(ROUNDS, "Open.", run_id="market")
    seconds = time.perf_counter() - began
    assert result.rounds == ROUNDS and len(team.env.state.orders) >= size
    return seconds


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--repeats", type=int, default=5)
    repeats, market_of = parser.parse_args().repeats, runpy.run_path(str(EXAMPLE))["market_of"]
    print("| Ledger | " + " | ".join(f"{size:,} roles" for size in SIZES) + " | Ratio |\n|---|---|---|---|")
    for kind in ("In memory", "SQLite"):
        seconds, written = {size: [] for size in SIZES}, {}
        for size in SIZES * repeats:
            with tempfile.TemporaryDirectory() as folder:
                ledger = None if kind == "In memory" else f"{folder}/runs.db"
                seconds[size].append(timed(market_of, size, ledger))
                written[size] = f", {len(Runs(ledger).export('market')) / 1e6:.1f} MB" if ledger else ""
        small, large = (min(seconds[size]) for size in SIZES)
        print(f"| {kind} | {small:.2f} s{written[SIZES[0]]} | {large:.2f} s{written[SIZES[1]]} | {large / small:.1f} |")


if __name__ == "__main__":
    main()
