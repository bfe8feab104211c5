from support.programs import retinue, retinue_json
from support.server import ok, refused


def test_a_token_works_until_it_is_revoked_and_is_never_stored(server, database, home):
    token = retinue(
        "token", "create", "--scope", "chat", "schemas:read", "--name", "web"
    ).stdout.strip()
    assert ok(server.client().get("/health")) == {"status": "ok"}
    refused(server.client().get("/nothing"), 401, "UNAUTHORIZED")
    refused(server.client(token).get("/nothing"), 404, "NOT_FOUND")
    listed = retinue_json("token", "list")[-1]
    assert (listed["name"], listed["scopes"]) == ("web", ["chat", "teams:read"])
    retinue("token", "revoke", listed["id"])
    refused(server.client(token).get("/nothing"), 401)
    assert server.stop() == 0
    assert not any(token.encode() in f.read_bytes() for f in home.rglob("*") if f.is_file())
