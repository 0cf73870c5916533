"""Texts with a phone number and texts without one, written and labelled by a model.

`python -m tests.support.phone_samples` counts the errors of the recorder's rules, and those of the
`phonenumbers` package if it is installed.
"""

from replay._redaction.personal_data import PhoneFinder

INTERNATIONAL = [
    *("+14155550132", "+1 415 555 0132", "+1 (212) 555-0188", "+1-312-555-0177"),
    *("+14155550132x12", "+1 415 555 0132 ext. 4", "+44 20 7946 0958", "+44 (0)20 7946 0958"),
    *("+447400123456", "+49 30 23125123", "+49 (0)151 23456789", "+33 6 39 98 12 34"),
    *("+34 612 34 56 78", "+39 312 345 6789", "+31 6 12345678", "+41 78 123 45 67"),
    *("+46 70 123 45 67", "+48 512 345 678", "+7 912 345-67-89", "+91 81234 56789"),
    *("+86 131 2345 6789", "+81 90-1234-5678", "+82 10-2000-0000", "+61 491 570 156"),
    *("+55 11 96123-4567", "+52 222 123 4567", "+27 71 123 4567", "+234 802 123 4567"),
    *("+971 50 123 4567", "+65 8123 4567", "(+44) 20 7946 0958", "0044 20 7946 0958"),
    *("011 44 20 7946 0958", "+1\u2011415\u2011555\u20110132"),
]
NATIONAL = [
    *("(415) 555-0132", "415-555-0132", "415.555.0132", "415 555 0132", "1-800-555-0199"),
    *("(415)555-0132", "415/555-0132", "415\u2013555\u20130132", "415-555-0132x7", "4155550132"),
    *("020 7946 0958", "(020) 7946 0958", "07400 123456", "07400123456", "0161 496 0000"),
    *("030 23125123", "030/23125123", "0151 23456789", "06 39 98 12 34", "06.39.98.12.34"),
    *("0491 570 156", "(02) 5550 1234", "090-1234-5678", "03-1234-5678", "06-12345678"),
    *("078 123 45 67", "070-123 45 67", "(11) 96123-4567", "81234 56789", "612 34 56 78"),
    *("131 2345 6789", "8 (912) 345-67-89"),
]
SENTENCES = ["You can try {} after six.", "Phone: {}", "Ann Lee, {}, gold tier"]
WITH_A_NUMBER = [
    (sentence.format(number), number)
    for number in INTERNATIONAL + NATIONAL
    for sentence in SENTENCES
]

LOOK_ALIKES = [
    *("1700000000", "1700000000123", "2147483647", "4294967295", "9876543210", "20240102100000"),
    *("2024-01-02", "01/02/2024", "02.01.2024 10:30", "2024-01-02 10:30:15", "10:30-11:45"),
    *("1,234,567.89", "1 234 567,89", "+1234567.89", "-0.0123456789", "+48.8583701, +2.2944813"),
    *("192.168.100.200", "10.0.19045.3803", "203.0.113.255:8080", "1.0.0+20130313144700"),
    *("112-1234567-1234567", "ORD-415-555-0132", "INV-2024-001234", "978-3-16-148410-0"),
    *("9780306406157", "036000291452", "1Z999AA10123456784", "9400 1000 0000 0000 0000 00"),
    *("94103-1234", "12-3456789", "021000021", "20-00-00 55779911", "CVE-2024-1234567"),
    *("1920x1080", "100 200 300", "2019-2024", "250 500 1000", "01 02 03 04 05"),
    *("550e8400-e29b-41d4-a716-446655440000", "arXiv:2401.012345", "10.1000/182736455"),
    *("3.14159265358", "48213377", "0001234567", "5551234567890123"),
]
WITHOUT_A_NUMBER = [
    sentence.format(text)
    for text in LOOK_ALIKES
    for sentence in ("The report shows {} for today.", "Result: {}", "Order {} has shipped.")
]


def errors(find):
    """Return the texts whose number `find` leaves, and the harmless ones that it takes."""

    def covers(text, number):
        digits = [text.index(number) + at for at, char in enumerate(number) if char.isdecimal()]
        spans = list(find(text))
        return sum(any(start <= at < end for start, end in spans) for at in digits) >= 7

    missed = [text for text, number in WITH_A_NUMBER if not covers(text, number)]
    return missed, [text for text in WITHOUT_A_NUMBER if list(find(text))]


def own_rules(text):
    return PhoneFinder().find(text, "")


def main():
    finders = {"replay": own_rules}
    try:
        import phonenumbers
    except ImportError:
        print("phonenumbers is not installed.")
    else:

        def in_regions(*regions):
            return lambda text: [
                (match.start, match.end)
                for region in regions
                for match in phonenumbers.PhoneNumberMatcher(text, region)
            ]

        finders["phonenumbers, no region"] = in_regions(None)
        finders["phonenumbers, US"] = in_regions("US")
        regions = [
            "US",
            "GB",
            "DE",
            "FR",
            "AU",
            "JP",
            "NL",
            "CH",
            "SE",
            "BR",
            "IN",
            "ES",
            "CN",
            "RU",
        ]
        finders["phonenumbers, the set's 14 regions"] = in_regions(*regions)
    for name, find in finders.items():
        missed, taken = errors(find)
        print(
            f"{name}: missed {len(missed)} of {len(WITH_A_NUMBER)}, "
            f"wrongly took {len(taken)} of {len(WITHOUT_A_NUMBER)}"
        )


if __name__ == "__main__":
    main()
