"""A diff as text, as Markdown and as JSON."""

import pytest
from markdown_it import MarkdownIt

from replay._reports import diff, json
from replay._reports.diff import diff_lines
from replay._reports.markdown import markdown_comment
from tests.support.scenes import compared, http, scene, tool
from tests.support.servers import call

STATUS, REFUND = call("status", id=1), call("refund", id=1)
FORMAL, BRIEF = {"system": "Help.\nBe formal."}, {"system": "Help.\nBe brief."}


@pytest.fixture
def diffs():
    return [
        compared(
            scene(STATUS, REFUND, "Done.", **FORMAL), scene(REFUND, STATUS, "Done.", **BRIEF), "a"
        ),
        compared(scene("Good day.", **FORMAL), scene("Hi.", model="n", **BRIEF), "b"),
        compared(scene(STATUS, "Paid.", **FORMAL), scene("Paid.", **BRIEF), "c"),
        compared(scene("Same."), scene("Same."), "d"),
        compared(None, scene("New."), "e"),
    ]


def test_behaviour_comes_first_and_a_shared_cause_once(diffs):
    assert diff.diff_lines(diffs) == [
        "Behaviour changed in 2 of 3 changed cassettes.",
        "",
        "a",
        "  refund is now called before status",
        "",
        "c",
        "  status(id=1) is no longer called",
        "",
        "New",
        "  e",
        "",
        "Causes",
        "  model (in b)",
        "    - m",
        "    + n",
        "  system prompt, line 2 (in 3 cassettes)",
        "    - Be formal.",
        "    + Be brief.",
        "",
        "Answers and tokens",
        "  b",
        "    - Good day.",
        "    + Hi.",
        "  c",
        "    tokens: 20 -> 10 in, 10 -> 5 out",
    ]


def test_one_edit_is_one_cause_wherever_it_stands():
    diffs = [
        compared(scene("Hi.", system=f"{top}Be formal."), scene("Hi.", system=f"{top}Be brief."))
        for top in ("", "Help.\n")
    ]
    assert diff.diff_lines(diffs)[2:4] == ["Cause", "  system prompt (in 2 cassettes)"]


def test_a_changed_cassette_is_always_named():
    only_cause = compared(scene("Hi.", **FORMAL), scene("Hi.", **BRIEF))
    only_reads = compared(scene("Hi."), scene(http("GET", "/a"), "Hi."))
    for change in (only_cause, only_reads):
        assert "case.json" in "\n".join(diff_lines([change]))
        assert "case.json" in markdown_comment([change])


def test_verdicts_where_nothing_is_compared(diffs):
    assert diff.verdict([]) == diff.verdict(diffs[3:4]) == "No change."
    assert diff.verdict(diffs[3:]) == "1 new cassette, and no other change."


def test_a_diff_as_a_markdown_comment(diffs):
    assert markdown_comment(diffs[:1]) == (
        "### Behaviour changed\n\n`a`\n\n- `refund` is now called before `status`\n\n"
        "#### Causes\n\n`system prompt, line 2`\n```diff\n- Be formal.\n+ Be brief.\n```\n"
    )


def test_a_diff_as_a_json_document(diffs):
    document = json.diffs_document(diffs)
    assert document["behaviour_changed"] is True
    statuses = [each["status"] for each in document["cassettes"]]
    assert statuses == ["behaviour", "wording", "behaviour", "same", "new"]
    first, second, *_, new = document["cassettes"]
    assert first["behaviour"] == [
        {"kind": "order_changed", "text": "refund is now called before status"}
    ]
    assert [made["name"] for made in first["new"]["tool_calls"]] == ["refund", "status"]
    assert second["answers"] == [{"old": "Good day.", "new": "Hi."}]
    assert new["old"] is None
    assert [cause["cassettes"] for cause in document["causes"]] == [["b"], ["a", "b", "c"]]


@pytest.mark.parametrize(
    "markup",
    [
        "`",
        "``` <img src=x> ```",
        "\n```\n# <b>heading</b>\n````\n",
        "[link](https://x.test) **bold** @team",
        "\r```\r<script>",
        "\x1b[2J\x1b]0;title\x07\x9b\u202e",
        "{0} {} {name}",
    ],
)
def test_recorded_text_stays_text(markup):
    text = f"RECORDED{markup}RECORDED{markup}"
    hostile = scene(
        [(text, {text: text})],
        call("status", **{text: text}),
        http("POST", f"/{text}"),
        text,
        **dict.fromkeys(("system", "asks", "result", "model"), text),
        tools=[tool(text)],
    )
    diffs = [compared(scene(STATUS, "Hi."), hostile, text), compared(None, hostile, text)]
    assert all(line.isprintable() for line in diff.diff_lines(diffs))

    comment = markdown_comment(diffs)
    assert comment.replace("\n", "").isprintable()
    blocks = MarkdownIt().parse(comment)
    tokens = [child for block in blocks for child in block.children or [block]]
    assert {t.type for t in tokens if "RECORDED" in t.content} == {"code_inline", "fence"}
    marked = {t.content for t in tokens if t.type.startswith(("html", "link", "image", "strong"))}
    assert marked <= {"<details><summary>Every changed line</summary>\n", "</details>\n"}


def test_a_comment_fits_a_pull_request_and_says_what_it_leaves_out():
    def with_many_calls(case):
        calls = (call(f"tool_{case}_{n}", text="x" * 90) for n in range(25))
        return compared(scene("Done."), scene(*calls, "Done."))

    comment = markdown_comment(list(map(with_many_calls, range(22))))
    assert len(comment) < 65_536
    assert "- and 5 more" in comment
    assert comment.count("<details>") == comment.count("</details>")
    assert comment.endswith("`replay diff --json` shows it.\n")


def suite(old, new, count=12):
    return [compared(old(n), new(n), f"case{n}") for n in range(count)]


def test_a_finding_in_many_cases_is_said_once():
    diffs = suite(lambda n: scene(call("status", id=n), "Paid."), lambda n: scene("Paid."))
    assert diff_lines(diffs)[:7] == [
        "Behaviour changed in 12 of 12 changed cassettes.",
        "",
        "status(...) is no longer called (in 12 cassettes)",
        "  case0: status(id=0) is no longer called",
        "  case1: status(id=1) is no longer called",
        "  case2: status(id=2) is no longer called",
        "  and 9 more",
    ]
    shown, _, folded = markdown_comment(diffs).partition("<details>")
    assert "case11" not in shown
    assert "`case11`: `status(id=11)` is no longer called" in folded


def test_a_rare_finding_is_not_lost_among_common_ones():
    def new(n):
        return scene(http("POST", f"/orders/{n}/refund", {"amount": 900 if n == 7 else 5}), "Done.")

    diffs = suite(
        lambda n: scene(STATUS, http("POST", f"/orders/{n}/refund", {"amount": 5}), "Done."), new
    )
    assert "body.amount was 5, now 900" in "\n".join(diff_lines(diffs))


def test_writes_to_different_ids_are_one_finding():
    diffs = suite(lambda n: scene("Hi."), lambda n: scene(http("POST", f"/v2/a/{n}?q={n}"), "Hi."))
    title = "the write POST https://shop.test/v2/a/{id} is now sent (in 12 cassettes)"
    assert diff_lines(diffs)[2] == title


def edited(n, word, lines):
    system = "\n".join(f"Rule {line} is {word}.\nThis stays." for line in range(lines))
    return scene(call("status", id=n), f"{word} {n}.\n{word}!", system=system, result=f"{word} {n}")


@pytest.mark.parametrize("lines", [1, 30])
def test_no_change_of_behaviour_is_short_and_hides_no_line_of_the_prompt(lines):
    diffs = suite(lambda n: edited(n, "old", lines), lambda n: edited(n, "new", lines), 60)
    assert len(diff_lines(diffs)) <= 17
    comment = markdown_comment(diffs)
    assert len(comment.partition("<details>")[0].splitlines()) < 25
    for line in range(lines):
        assert f"- Rule {line} is old.\n+ Rule {line} is new." in comment


@pytest.mark.parametrize("padding", [200, 3000])
def test_a_long_line_of_the_prompt_stands_whole(padding):
    old, new = (f"{word} {'x' * padding} {word}" for word in ("old", "new"))
    comment = markdown_comment([compared(scene("Hi.", system=old), scene("Hi.", system=new))])
    assert f"- {old}\n+ {new}" in comment
