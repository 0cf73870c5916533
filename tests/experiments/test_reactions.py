import pytest

from replay._experiments.reactions import TurnAnswer, says_the_same

REFUNDED = "Your refund of $45.00 for order 4821 has been issued."


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        (REFUNDED, "I've issued the $45 refund. Anything else?", True),
        (REFUNDED, "Your refund of $45.00 for order 4821 has not been issued.", False),
        (REFUNDED, "Your refund of $45.00 for order 4821 couldn\u2019t be issued.", False),
        (REFUNDED, "Your refund for order 4821 is pending.", False),
        ("Order 4821 is paid.", "Order 4821 is lost.", False),
        ("Sorry, order 4821 is not eligible.", "Sorry! It is not eligible.", True),
        ({"done": True, "text": "It was issued"}, {"done": True, "text": "I issued it"}, True),
        ({"done": True, "text": "It was issued"}, {"done": False, "text": "It was issued"}, False),
    ],
)
def test_an_answer_is_the_same_if_it_makes_the_claim_and_admits_nothing(before, after, is_same):
    answers = [
        TurnAnswer(1, "Please refund order 4821.", value, is_output=isinstance(value, dict))
        for value in (before, after)
    ]
    assert says_the_same(*answers) is is_same
