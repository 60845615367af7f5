"""The Python package's binding, for the libraries of this build."""

import preload_sanitizer  # noqa: F401
from attn_opt.binding import Error as Refusal
from attn_opt.binding import c, checked, listed, sized

__all__ = ["Refusal", "c", "checked", "listed", "refuses", "sized"]


def refuses(message, function, *arguments):
    try:
        function(*arguments)
    except Refusal as refusal:
        assert message in str(refusal), refusal
    else:
        raise AssertionError(f"nothing said {message!r} of {arguments}")
