import subprocess
import sys

import pytest
from click.shell_completion import ShellComplete

from tabular.cli import tabular


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_its_script(run, shell):
    assert f"_TABULAR_COMPLETE={shell}_complete" in run("completion", shell).out


@pytest.mark.parametrize(
    ("words", "start", "expected"),
    [
        ([], "des", [("describe", "plain")]),
        ([], "fli", [("fli", "file")]),
        (["flights.csv"], "mo", [("mo", "file")]),
        (["head"], "fli", [("fli", "file")]),
        (["diff", "a", "b"], "--deq", [("--dequantize", "plain")]),
        (["sql", "--format"], "j", [("jsonl", "plain")]),
    ],
)
def test_commands_options_and_files_complete(words, start, expected):
    offers = ShellComplete(tabular, {}, "tabular", "").get_completions(words, start)
    assert [(offer.value, offer.type) for offer in offers] == expected


def test_other_commands_load_nothing_of_the_repl():
    code = (
        "import sys; from tabular.cli import tabular\n"
        "tabular.main(['schema', 'bias.npy'], standalone_mode=False)\n"
        "print([x for x in ('prompt_toolkit', 'sqlglot', 'tabular.cli.repl') if x in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("[]\n")
