"""Models from the Hugging Face hub, which may refuse on a given day."""

import pytest

# The only reason for which CI lets a test be skipped; see conftest.py.
HUB_REFUSED = "the hub refused"


def fetched(fetch):
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        return fetch()
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"{HUB_REFUSED}: {str(error).splitlines()[0]}")
