"""A cassette prepared for showing, which every report and diff starts from."""

from replay._cassette.cassette import CassetteView, view_of

__all__ = ["CassetteView", "view_of"]
