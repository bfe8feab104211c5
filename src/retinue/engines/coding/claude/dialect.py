"""Claude Code's stream of JSON messages, translated to and from JSON-RPC."""

from retinue.engines.coding.wire import Data, Peer


class StreamJson(Peer):
    """A control request is a request. Any other message is a notification, named by its type."""

    def decoded(self, message: Data) -> Data:
        match message["type"]:
            case "control_request":
                request = message["request"]
                id = message["request_id"]
                return {"id": id, "method": request["subtype"], "params": request}
            case "control_response":
                response = message["response"]
                if response["subtype"] == "error":
                    return {
                        "id": int(response["request_id"]),
                        "error": {"message": response["error"]},
                    }
                return {"id": int(response["request_id"]), "result": response.get("response")}
            case "system":
                return {"method": message["subtype"], "params": message}
        return {"method": message["type"], "params": message}

    def encoded(self, message: Data) -> Data:
        if "id" not in message:
            return {"type": message["method"], **message["params"]}
        if "method" in message:
            request = {"subtype": message["method"], **message["params"]}
            return {"type": "control_request", "request_id": str(message["id"]), "request": request}
        if "error" in message:
            response = {"subtype": "error", "error": message["error"]["message"]}
        else:
            response = {"subtype": "success", "response": message["result"]}
        return {"type": "control_response", "response": {"request_id": message["id"], **response}}
