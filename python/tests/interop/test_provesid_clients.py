"""PROVESID's own service clients, running on `paceline.provesid` against a local server.

In a Python 3.12 environment:

    pip install . --requirement python/requirements-peers.txt
    pytest python/tests/interop
"""

import importlib
import json
import sys
import time

import pytest

import paceline
from server import Answer, as_json, refusal

pytestmark = pytest.mark.filterwarnings("default")


@pytest.fixture
def provesid(monkeypatch, tmp_path):
    for name in ("PROVESID_CACHE_DIR", "PROVESID_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setitem(sys.modules, "provesid.http", paceline.provesid)
    package = importlib.import_module("provesid")
    assert package.pubchem.HTTPClient is paceline.provesid.HTTPClient
    return package


def fault(code, status):
    return as_json({"Fault": {"Code": code}}, status)


def test_pubchem_reads_faults_from_the_body_and_keeps_its_pace(provesid, server):
    api, started = provesid.PubChemAPI(server.url, use_cache=False), time.monotonic()
    api._http.backoff = 0
    record = {"id": {"id": {"cid": 2244}}}
    server.script(fault("PUGREST.ServerBusy", 404), as_json({"PC_Compounds": [record]}))
    assert api.get_compound_by_cid(2244) == record
    server.script(fault("PUGREST.NotFound", 404))
    with pytest.raises(provesid.PubChemNotFoundError):
        api.get_compound_by_cid(1)
    server.assert_paced(started, 5)
    assert api.last_request_time > 0 and len(server.arrivals) == 3


def test_a_block_seen_by_pubchem_stops_pubchem_view_without_a_request(provesid, server):
    view = provesid.PubChemView(f"{server.url}/rest/pug_view", use_cache=False)
    server.script(as_json({"Record": {}}), fault("PUGVIEW.BadRequest", 400), refusal(3000, 503))
    assert view.get_property(2244, "Density") == {"Record": {}}
    with pytest.raises(provesid.PubChemViewNotFoundError):
        view.get_property(2244, "Colour of Tuesday")
    with pytest.raises(provesid.pubchem.PubChemServerError):
        provesid.PubChemAPI(f"{server.url}/rest/pug", use_cache=False).get_compound_by_cid(2244)
    with pytest.raises(provesid.PubChemViewError) as raised:
        view.get_property(702, "Density")
    assert raised.value.held_until > time.time() and len(server.arrivals) == 3


def test_the_resolver_takes_its_odd_500_for_absence_and_downloads_images(provesid, server, tmp_path):
    resolver = provesid.NCIChemicalIdentifierResolver(server.url, use_cache=False)
    server.script(Answer(200, "CCO\n"), Answer(500, "<h1>Page not found (404)</h1>"), Answer(200, b"GIF89a"))
    assert resolver.resolve("ethanol", "smiles") == "CCO"
    with pytest.raises(provesid.NCIResolverNotFoundError):
        resolver.resolve("nothing", "smiles")
    assert resolver.download_image("ethanol", str(tmp_path / "e.gif"))
    assert (tmp_path / "e.gif").read_bytes() == b"GIF89a"


def test_chebi_sends_through_its_session_and_its_posts_are_reads(provesid, server, monkeypatch):
    monkeypatch.setenv("PACELINE_SERVICE", "chebi")
    chebi = provesid.ChEBI()
    chebi.base_url = f"{server.url}/chebi/backend/api/public"
    server.script(as_json({"name": "water"}), 503, as_json({"CHEBI:15377": {}}), Answer(200, "18.015"), 404)
    assert chebi.get_compound(15377) == {"name": "water"}
    assert server.last.headers["User-Agent"] == chebi.session.headers["User-Agent"]
    assert chebi.get_compounds([15377]) == {"CHEBI:15377": {}}
    assert json.loads(server.last.body) == {"chebi_ids": ["CHEBI:15377"]}
    assert server.last.headers["Content-Type"] == "application/json"
    assert chebi.calculate_avg_mass("O") == "18.015"
    assert (server.last.body, server.last.headers["Accept"]) == (b"O", "*/*")
    assert chebi.get_compound(1) is None
