"""Works out what the tools that a provider runs by itself can add to a request."""

from typing import NamedTuple

from forge.usage.fields import Body, items

#: What is allowed for input that a request only refers to, such as a file or a tool's results.
UNSEEN_TOKENS = 50_000
_USUAL_USES = 5
#: Anthropic pauses a turn once the model has gone this often from its tools back to the prompt.
_MOST_ROUNDS = 10
#: What one use adds to an Anthropic prompt.
_RESULT_TOKENS = 10_000
_FETCHED_TOKENS = 25_000

_WEB_SEARCHES = ("web_search", "google_search", "googleSearch")
_KINDS = (
    *_WEB_SEARCHES,
    *("web_fetch", "url_context", "urlContext", "file_search", "fileSearch", "tool_search_tool"),
    *("code_execution", "codeExecution", "code_interpreter", "mcp", "advisor"),
)


class ServerTool(NamedTuple):
    """One such tool in a request, and how often it may be used."""

    kind: str
    uses: int
    settings: Body

    @property
    def result_tokens(self) -> int:
        """What all its uses may add to an Anthropic prompt."""
        usual = _FETCHED_TOKENS if self.kind.startswith("web_fetch") else _RESULT_TOKENS
        return self.uses * (limit_in(self.settings, "max_content_tokens") or usual)


def server_tools(body: Body) -> list[ServerTool]:
    """Return the tools of a request that the provider runs."""
    found = []
    for tool in items(body, "tools"):
        kind = str(tool.get("type") or next(iter(tool), ""))  # Gemini names it by its one key.
        uses = limit_in(tool, "max_uses") or limit_in(body, "max_tool_calls") or _USUAL_USES
        if kind.startswith(_KINDS):
            found.append(ServerTool(kind, uses, tool))
    if body.get("mcp_servers") and not any(tool.kind.startswith("mcp") for tool in found):
        found.append(ServerTool("mcp", _USUAL_USES, {}))
    return found


def searches_of(body: Body) -> tuple[int, int]:
    """Return how many web searches and file searches a request may pay a fee for."""
    tools = server_tools(body)
    web = sum(tool.uses for tool in tools if tool.kind.startswith(_WEB_SEARCHES))
    files = sum(tool.uses for tool in tools if tool.kind == "file_search")
    return web + ("web_search_options" in body), files


def input_of_all_rounds(prompt_tokens: int, tools: list[ServerTool]) -> int:
    """Return the input that Anthropic bills. Each round reads the prompt and the results so far."""
    readings = 1 + min(sum(tool.uses for tool in tools), _MOST_ROUNDS)
    return readings * prompt_tokens + readings * sum(tool.result_tokens for tool in tools) // 2


def limit_in(settings: Body, *names: str) -> int:
    """Return the largest count that a request gives under these names, or 0."""
    values = (settings.get(name) for name in names)
    return max(value if type(value) is int and value > 0 else 0 for value in values)
