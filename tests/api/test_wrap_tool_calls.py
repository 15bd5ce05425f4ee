"""The tool calls in a wrapped client's replies, and those that the program reports itself."""

import pytest

from forge import Budget, BudgetExceeded
from tests.support import sdks, totals
from tests.support.sdks import APIS, answer, ask, canned_client

priced = sdks.priced
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("priced")]
USAGE = {"input_tokens": 10, "output_tokens": 5}


def messages(calls):
    blocks = [{"type": "text", "text": "On it"}]
    blocks += [{"type": "tool_use", "id": f"t{n}", "name": "ls", "input": {}} for n in calls]
    head = {"id": "m1", "type": "message", "model": "m", "usage": USAGE, "content": []}
    return head | {"content": blocks}, [
        {"type": "message_start", "message": head},
        *(
            {"type": "content_block_start", "index": index, "content_block": block}
            for index, block in enumerate(blocks)
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": USAGE},
        {"type": "message_stop"},
    ]


def chat(calls, index=lambda n: n):
    head = {"model": "m", "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
    made = [{"id": f"t{n}", "function": {"name": "ls", "arguments": ""}} for n in calls]
    pieces = [
        piece | {"index": index(n)}
        for n in calls
        for piece in (made[n], {"function": {"arguments": "{}"}})
    ]
    return head | {"choices": [{"index": 0, "message": {"tool_calls": made}}]}, [
        *({"choices": [{"index": 0, "delta": {"tool_calls": [piece]}}]} for piece in pieces),
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]},
    ]


def responses(calls):
    kinds = ("function_call", "custom_tool_call", "mcp_call")
    output = [{"type": "reasoning"}, *({"type": kinds[n], "id": f"t{n}"} for n in calls)]
    whole = {"object": "response", "model": "m", "usage": USAGE, "output": output}
    return whole, [
        *(
            {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
            for index, item in enumerate(output)
            for stage in ("added", "done")
        ),
        {"type": "response.completed", "response": whole},
    ]


def gemini(calls):
    def chunk(parts, **ending):
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}
        return {"candidates": [{"content": {"parts": parts}, **ending}], "usageMetadata": usage}

    made = [{"functionCall": {"name": "ls", "args": {}}} for _ in calls]
    pieces = [chunk([piece]) for call in made for piece in (call, {"functionCall": {}})]
    return chunk(made, finishReason="STOP"), [*pieces, chunk([], finishReason="STOP")]


def interactions(calls):
    steps = [{"type": "function_call", "id": f"t{n}", "name": "ls", "arguments": {}} for n in calls]
    usage = {"total_input_tokens": 10, "total_output_tokens": 5}
    head = {"id": "i1", "model": "m", "status": "requires_action", "usage": usage}
    return head | {"steps": steps}, [
        *({"event_type": "step.start", "index": n, "step": steps[n]} for n in calls),
        {"event_type": "interaction.completed", "interaction": head},
    ]


def asking_for(api, *numbers, stream=False):
    """A client whose replies ask for these numbers of tool calls."""
    return canned_client(api, *(globals()[api](range(number))[stream] for number in numbers))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_the_calls_in_replies_count_and_stop_the_loop(api, stream):
    client = Budget("c", max_tool_calls=3).wrap(asking_for(api, 3, 0, 1, stream=stream))
    for counted in (3, 3, 4):
        answer(api, client, stream=stream)
        assert totals().tool_calls == counted
    with pytest.raises(BudgetExceeded, match="tool_calls 4/3"):
        answer(api, client, stream=stream)


def test_a_gateway_may_give_every_call_the_same_index():
    client = Budget("c").wrap(canned_client("chat", chat(range(3), lambda _: 0)[1]))
    answer("chat", client, stream=True)
    assert totals().tool_calls == 3


def test_calls_that_the_program_also_reports_count_once():
    budget = Budget("c", max_tool_calls=3)
    client = budget.wrap(asking_for("messages", 2, 1))
    ask("messages", client)
    for _ in range(2):
        assert budget.record(tool_calls=1, id="t0").tool_calls == 2
    assert Budget("c").record(tool_calls=1, tool="ls").tool_calls == 2
    ask("messages", client)
    with budget.reserve(tool_calls=1) as hold:
        assert hold.record(tool_calls=1).tool_calls == 3
    assert budget.record(tool_calls=2).tool_calls == 5


def test_a_call_that_is_reported_before_its_stream_ends_counts_once():
    budget = Budget("c")
    for event in ask("messages", budget.wrap(asking_for("messages", 2, stream=True)), stream=True):
        if event.type == "content_block_start" and event.content_block.type == "tool_use":
            budget.record(tool_calls=1)
    assert totals().tool_calls == 2


def test_the_calls_of_another_session_or_another_reply_are_not_taken_for_them():
    budget = Budget("c", session="one")
    ask("messages", budget.wrap(asking_for("messages", 2)))
    assert Budget("c", session="two").record(tool_calls=1).tool_calls == 3
    assert budget.record_usage(messages(range(1))[0], tool_calls=1).tool_calls == 4
