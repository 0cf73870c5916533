"""A diff as text, as Markdown and as JSON."""

import pytest
from markdown_it import MarkdownIt

from replay._reports import diff, json
from replay._reports.diff import diff_lines, markdown_comment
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
        "  system prompt, line 2 (in 3 cassettes)",
        "    - Be formal.",
        "    + Be brief.",
        "  model (in b)",
        "    - m",
        "    + n",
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
    assert diff.markdown_comment(diffs[:1]) == (
        "### Behaviour changed\n\n`a`\n\n- `refund` is now called before `status`\n\n"
        "#### Causes\n\n`system prompt, line 2`\n\n```diff\n- Be formal.\n+ Be brief.\n```\n"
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
    assert document["causes"][0]["cassettes"] == ["a", "b", "c"]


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

    comment = diff.markdown_comment(diffs)
    assert comment.replace("\n", "").isprintable()
    blocks = MarkdownIt().parse(comment)
    tokens = [child for block in blocks for child in block.children or [block]]
    assert {t.type for t in tokens if "RECORDED" in t.content} == {"code_inline", "fence"}
    assert not [t for t in tokens if t.type.startswith(("html", "link", "image", "strong"))]


def test_a_comment_fits_a_pull_request_and_says_what_it_leaves_out():
    many = scene(*(call(f"tool_{n}", text="x" * 90) for n in range(25)), "Done.")
    comment = diff.markdown_comment([compared(scene("Done."), many)] * 40)
    assert len(comment) < 65_536
    assert "- and 5 more" in comment
    assert comment.endswith("`replay diff` shows it.\n")
