"""A cassette, a diff or a test run as one self-contained page."""

from replay._reports.html.pages import cassette_page, diff_page, suite_page

__all__ = ["cassette_page", "diff_page", "suite_page"]
