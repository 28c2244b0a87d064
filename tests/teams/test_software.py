import pytest
from parts import action

from rolebus import Role, RunFailed, UsageError
from rolebus.teams import SourceFiles, software
from rolebus.testing import ScriptedModel

SPEC = {"requirements": ["It works."]}
DOUBLE, BROKEN = "def double(n):\n    return n * 2", "def double(n):\n    return n + 2"


def design(*paths):
    return {"files": [{"path": path, "defines": []} for path in paths]}


def block(code):
    return f"Here it is:\n```python\n{code}\n```"


def blame(side, *files):
    return {"reason": "I read the request.", "wrong": side, "files": list(files)}


def check(*cases):
    return block("from twice import double\n\ndef test_double():\n" + "\n".join(f"    assert {c}" for c in cases))


async def build(folder, engineer, tester, paths=("twice.py",), **options):
    script = {
        "ProductManager": [SPEC],
        "Architect": [design(*paths)],
        "Engineer": map(block, engineer),
        "Tester": tester,
    }
    with ScriptedModel(script) as model:
        return await software(llm=model, workspace=folder, **options).run(idea="Write double(n)."), model


async def test_three_files_a_bug_across_files_and_a_wrong_test(tmp_path):
    prices, fixed_prices = ("def price(item):\n    return {'tea': 3}" + end for end in (".get('cake', 0)", "[item]"))
    cart = "from shop.prices import price\n\ndef total(items):\n    return sum(map(price, items[1:]))"
    receipt = "from shop.cart import total\n\ndef receipt(items):\n    return f'Total: {total(items)}'"
    tests = (
        "from shop.cart import total\nfrom shop.receipt import receipt\n\n"
        "def test_total():\n    assert total(['tea', 'tea']) == 6\n\n"
        "def test_receipt():\n    assert receipt(['tea']) == 'Total: 4'"
    )
    result, model = await build(
        tmp_path,
        [prices, cart, receipt, fixed_prices, cart.replace("[1:]", "")],
        [
            block(tests),
            blame("code", "shop/prices.py", "shop/cart.py"),
            blame("test"),
            block("def test_receipt():\n    assert receipt(['tea']) == 'Total: 3'"),
        ],
        paths=("shop/prices.py", "shop/cart.py", "shop/receipt.py"),
    )
    assert result.success
    assert result.output.files == ["shop/prices.py", "shop/cart.py", "shop/receipt.py", "test_receipt.py"]
    assert (result.output.tests_passed, result.output.corrected_tests) == (2, ["test_receipt"])
    assert (tmp_path / "shop/prices.py").read_text() == fixed_prices + "\n"
    assert "== 6" in (tmp_path / "test_receipt.py").read_text()
    cart_repair = [request.prompt for request in model.requests if request.role == "Engineer"][-1]
    assert "assert 0 == 6" in cart_repair and fixed_prices in cart_repair
    assert [type(m.instruct_content).__name__ for m in result.messages[1:4]] == ["Spec", "Design", "SourceFiles"]


async def test_repairs_are_bounded_and_a_right_test_is_never_touched(tmp_path):
    tries = [BROKEN.replace("+ 2", f"+ {n}") for n in (0, 1, 2)]
    result, _ = await build(tmp_path, tries, [check("double(5) == 10"), blame("code"), blame("code")], rounds=2)
    assert result.stop_reason == "failed"
    assert "still fail after 2 repairs" in result.error and "assert 7 == 10" in result.error


async def test_a_repair_that_breaks_more_is_undone(tmp_path):
    tester = [check("double(2) == 4", "double(5) == 10"), blame("code")]
    result, _ = await build(tmp_path, [BROKEN, "def double(n):\n    return None"], tester, rounds=1)
    assert (result.stop_reason, (tmp_path / "twice.py").read_text()) == ("failed", BROKEN + "\n")


@pytest.mark.parametrize(("right", "stop"), [(2, "completed"), (1, "failed")])
async def test_a_test_is_withdrawn_only_when_both_repairs_fail_and_most_tests_pass(tmp_path, right, stop):
    cases = ["double(3) == 7", "double(1) == 2", "double(2) == 4"][: right + 1]
    same = block("def test_double_1():\n    assert double(3) == 7")
    tester = [check(*cases), blame("test"), same, blame("test"), *[same] * (right == 1)]
    result, _ = await build(tmp_path, [DOUBLE] * (3 if right == 2 else 5), tester, rounds=2)
    assert result.stop_reason == stop
    assert ("#     assert double(3) == 7" in (tmp_path / "test_twice.py").read_text()) == result.success
    assert not result.success or "commented out: test_double_1" in str(result.output)


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        (f"import os\nos._exit(0)\n{DOUBLE}", check("double(1) == 2")),
        (f"import sys\nsys.exit(0)\n{DOUBLE}", check("double(1) == 2")),
        (
            DOUBLE,
            block("import twice\n@pytest.mark.skipif(True, reason='')\ndef test_it():\n    assert twice.double(1)"),
        ),
        (BROKEN, block(f"{DOUBLE}\n\ndef test_own_copy():\n    assert double(5) == 10")),
    ],
)
async def test_success_needs_tests_that_really_ran_against_the_code(tmp_path, code, tests):
    result, _ = await build(tmp_path, [code], [tests], rounds=0)
    assert result.stop_reason == "failed"


async def test_tests_that_assert_nothing_are_asked_for_again(tmp_path):
    result, _ = await build(tmp_path, [DOUBLE], [check("True"), check("double(1) == 2")])
    assert result.output.tests_passed == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_an_existing_project_is_read_added_to_and_copied_before_it_is_replaced(tmp_path, encoding):
    old = "def half(n):\r\n    return n / 2\r\n".encode(encoding)
    old_tests = "from twice import half\n\ndef test_half():\n    assert half(4) == 2\n"
    (tmp_path / "twice.py").write_bytes(old)
    (tmp_path / "test_twice.py").write_text(old_tests)
    (tmp_path / ".env").write_text("SECRET=1")
    both = f"def half(n):\n    return n / 2\n\n{DOUBLE}"
    result, model = await build(tmp_path, [DOUBLE, both], [check("double(1) == 2")])
    assert (result.output.tests_passed, result.output.files) == (2, ["twice.py", "test_twice_2.py"])
    assert [(tmp_path / copy).read_bytes() for copy in result.output.originals] == [old]
    assert (tmp_path / "test_twice.py").read_text() == old_tests
    assert "twice.py: half(n)" in model.requests[0].prompt and "must define half" in model.requests[3].prompt
    assert "SECRET" not in str(model.requests)


async def test_the_default_workspace_is_a_new_folder_each_run(tmp_path):
    first, second = [(await build(None, [DOUBLE], [check("double(1) == 2")]))[0].workspace for _ in range(2)]
    assert first != second and first.parent == second.parent == tmp_path / "workspace"
    assert (second / "twice.py").exists()


async def test_files_stay_in_the_workspace(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "project").mkdir()
    (tmp_path / "project/link").symlink_to(tmp_path / "outside")
    designs = [design("../up.py"), design(".git/hook.py"), design("link/x.py")]
    script = {"ProductManager": [SPEC], "Architect": designs, "Engineer": [DOUBLE]}
    with ScriptedModel(script) as model, pytest.raises(RunFailed, match="symbolic link"):
        await software(llm=model, workspace=tmp_path / "project").run(idea="x")
    assert not list((tmp_path / "outside").iterdir())


async def test_roles_can_be_swapped_described_and_given_models(tmp_path):
    manager = Role(name="Mo", actions=[action("Brief", lambda idea: "Keep it tiny.")])
    engineer = Role(name="Eli", actions=[action("Type", lambda _: SourceFiles(files={"twice.py": DOUBLE}))])
    with ScriptedModel([design("twice.py")]) as architect, ScriptedModel([check("double(1) == 2")]) as model:
        team = software(
            llm=model,
            workspace=tmp_path,
            roles={"product_manager": manager, "Engineer": engineer},
            models={"architect": architect},
            personas={"Tester": "You distrust everything."},
        )
        assert (await team.run(idea="x")).success
    assert "Keep it tiny." in architect.requests[0].prompt
    assert "You distrust everything." in model.requests[0].messages[0]["content"]
    with pytest.raises(UsageError, match='no role "QA"'):
        software(humans=["QA"])


async def test_a_test_may_not_demand_an_error_that_nobody_asked_for(tmp_path):
    tests = "def test_text():\n    with pytest.raises(TypeError):\n        double('a')\n"
    tests += "\ndef test_one():\n    assert double(1) == 2"
    result, _ = await build(tmp_path, [DOUBLE], [block(tests)])
    assert result.output.tests_passed == 1


OLD_TESTS = "".join(f"def test_old_{n}():\n    assert True\n" for n in range(3))


async def test_a_projects_old_tests_are_no_evidence_for_new_code(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\npython_files = *_test.py\n")
    (tmp_path / "old_test.py").write_text(OLD_TESTS)
    same = block("def test_double():\n    assert double(5) == 10")
    tester = [check("double(5) == 10"), blame("test"), same, blame("test"), same]
    result, _ = await build(tmp_path, [BROKEN] * 5, tester, rounds=2)
    assert result.stop_reason == "failed" and "assert 7 == 10" in result.error


async def test_tests_that_failed_before_cost_no_repairs(tmp_path):
    (tmp_path / "test_old.py").write_text("import not_installed\n")
    result, _ = await build(tmp_path, [DOUBLE], [check("double(1) == 2")])
    assert result.stop_reason == "failed" and "failed before and still do" in result.error


@pytest.mark.parametrize("lines", [8_000, 30_000])
async def test_a_file_that_the_model_cannot_see_whole_is_not_rewritten(tmp_path, lines):
    (tmp_path / "twice.py").write_text("x = 12345\n" * lines)
    with pytest.raises(RunFailed, match=r"twice\.py is too l"):
        await build(tmp_path, [DOUBLE], [])
    assert (tmp_path / "twice.py").read_text() == "x = 12345\n" * lines


async def test_an_engineer_cannot_change_the_projects_tests(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/expected.py").write_text("VALUE = 1\n")
    files = SourceFiles(files={"twice.py": DOUBLE, "tests/expected.py": "VALUE = 2"})
    engineer = Role(actions=[action("Type", lambda _: files)])
    await build(tmp_path, [], [check("double(1) == 2")], roles={"Engineer": engineer})
    assert (tmp_path / "tests/expected.py").read_text() == "VALUE = 1\n"


async def test_the_code_is_saved_for_a_tester_of_ones_own(tmp_path):
    await build(tmp_path, [DOUBLE], [], roles={"Tester": Role(actions=[action("Look")])})
    assert (tmp_path / "twice.py").read_text() == DOUBLE + "\n"
