"""examples/coding, as a user runs it, with a built-in worker and the real Claude Code and Codex."""

import os
import subprocess
import sys
from pathlib import Path

from support.coding import shell
from support.paths import ROOT
from support.programs import retinue_json
from support.programs_provider import answer
from support.scripts import git

from retinue.testing import call

CHECK = "python3 -m unittest"
WORKERS = {"builder": "rename", "claude-coder": "discount", "codex-coder": "receipt"}
DISCOUNTED = "def {}(prices, discount=0):\n    return sum(prices) * (100 - discount) / 100\n"
TEST_RECEIPT = """\
+import unittest, receipt
+class ReceiptTest(unittest.TestCase):
+    def test_it(self):
+        self.assertRegex(receipt.receipt([2, 3]), "Due: 5")"""


def patch(body):
    return shell("codex", f"apply_patch <<'END'\n*** Begin Patch\n{body}\n*** End Patch\nEND")


def if_sent_back(step):
    return lambda asked: step if "could not be merged" in asked.text else "Done."


def leading():
    def merge(*ids):
        return call("merge_changes", ids=ids, verify=CHECK, send_back=True)

    yield [call(f"spawn_{name}", task=f"@@{task}") for name, task in WORKERS.items()]
    yield call("spawn_reviewer", task="@@review")
    yield merge(*WORKERS)
    for name in ("claude-coder", "codex-coder"):
        yield call("manage_children", action="wait", id=name)
    yield merge("claude-coder", "codex-coder")
    yield "All three have landed."


def test_three_workers_one_conflict_one_failing_check_and_one_green_main(models):
    lead, read = leading(), call("Read", file_path="prices.py")
    renamed = {"old": "total", "new": "amount_due"}
    receipt = "+import prices as p\n+def receipt(prices):\n+    return f'Due: {p.total(prices)}'"
    mended = "-    return f'Due: {p.total(prices)}'\n+    return f'Due: {p.amount_due(prices)}'"
    models.script = {
        None: [lambda _: next(lead)],
        "rename": [
            *(call("edit_file", path=name, **renamed) for name in ("prices.py", "test_prices.py")),
            call("shell", command=CHECK),
            "Done.",
        ],
        "discount": [
            read,
            call("Write", file_path="prices.py", content=DISCOUNTED.format("total")),
            shell("claude", CHECK),
            if_sent_back(read),
            call("Write", file_path="prices.py", content=DISCOUNTED.format("amount_due")),
            "Resolved.",
        ],
        "receipt": [
            patch(f"*** Add File: receipt.py\n{receipt}"),
            patch(f"*** Add File: test_receipt.py\n{TEST_RECEIPT}"),
            shell("codex", CHECK),
            if_sent_back(patch(f"*** Update File: receipt.py\n@@\n{mended}")),
            "Mended.",
        ],
        "review": [*(call("show_changes", id=name) for name in WORKERS), answer],
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", ROOT / "examples/coding/run.sh", "shop"],
        env=os.environ | {"PATH": path, "RETINUE_MODEL": "openai:m"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Ran 2 tests" in done.stderr, done.stderr
    assert done.stdout.startswith("All three have landed.")
    *_, review, first, _, _, second = models.asked(None)[-1].results
    assert all(f"+{line}" in review for line in ("def amount_due", "def total", "def receipt"))
    statuses = [line.split()[0] for line in f"{first}\n{second}".split("\n") if "-> main" in line]
    assert statuses == ["merged:", "conflict:", "failed:", "merged:", "merged:"], second
    assert "no attribute 'total'" in first
    assert Path("shop/prices.py").read_text() == DISCOUNTED.format("amount_due")
    assert (git("shop", "branch"), git("shop", "status", "--porcelain")) == ("* main", "")
    assert retinue_json("worktrees") == []
    claude = retinue_json("tree", retinue_json("list")[0]["session_id"])[2]
    assert retinue_json("inspect", claude["session_id"])["model"].startswith("claude-")
