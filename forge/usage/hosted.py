"""Reads what OpenAI's hosted tools cost beside the model's own tokens."""

import re

from forge.core.responses import Response, Shares, Usage, total_usage
from forge.usage.counts import cache_inside_input, count
from forge.usage.fields import Body, items, media_shares, part

_DEFAULT_IMAGE_MODEL = "gpt-image-2.6-sunburst"
#: The output tokens of a square image. Any other quality counts as high.
_SQUARE_TOKENS = {"low": 272, "medium": 1056, "high": 4160}
_SQUARE_PIXELS = 1024 * 1024
_LARGEST_AUTOMATIC_PIXELS = 1536 * 1024


def with_hosted_tools(response: Response, body: Body) -> Response:
    """Return the response with the searches and images that its `output` and `tool_usage` show."""
    output, reported = items(body, "output"), part(body, "tool_usage")
    searches = count(part(reported, "web_search"), "num_requests")
    if "num_requests" not in part(reported, "web_search"):
        searches = _searches(output)
    own = response.usage._replace(web_searches=searches or response.usage.web_searches)
    runs = [run for run in _image_runs(body, output) if any(run[1])]
    response = response._replace(usage=own, file_searches=len(_calls(output, "file_search_call")))
    if not runs:
        return response
    passes = ((response.model, own), *((model, usage) for model, usage, _ in runs))
    return response._replace(
        usage=total_usage(usage for _, usage in passes),
        passes=passes,
        pass_media=((), *(shares for _, _, shares in runs)),
    )


def image_tool(body: Body) -> Body:
    """Return the settings of the image tool that a request or a response lists, if any."""
    tools = [tool for tool in items(body, "tools") if tool.get("type") == "image_generation"]
    return tools[0] if tools else {}


def image_model(tool: Body) -> str:
    """Return the model that the image tool draws with."""
    return str(tool.get("model") or _DEFAULT_IMAGE_MODEL)


def image_tokens(settings: Body) -> int:
    """Return about how many output tokens an image of some `quality` and `size` has."""
    edges = re.fullmatch(r"(\d{1,4})x(\d{1,4})", str(settings.get("size")))
    pixels = int(edges[1]) * int(edges[2]) if edges else _LARGEST_AUTOMATIC_PIXELS
    tokens = _SQUARE_TOKENS.get(str(settings.get("quality")), _SQUARE_TOKENS["high"])
    return tokens * pixels // _SQUARE_PIXELS


def _calls(output: list[Body], kind: str) -> list[Body]:
    return [item for item in output if item.get("type") == kind and item.get("status") != "failed"]


def _searches(output: list[Body]) -> int:
    """Opening a page is not billed as a search."""
    calls = _calls(output, "web_search_call")
    return sum(part(call, "action").get("type", "search") == "search" for call in calls)


def _image_runs(body: Body, output: list[Body]) -> list[tuple[str, Usage, Shares]]:
    """Return the model, usage and image shares of the drawing, and of any author of an SVG."""
    tool, figures = image_tool(body), part(body, "tool_usage", "image_gen")
    images = _calls(output, "image_generation_call")
    # OpenAI may leave the figures out, and an image is never free.
    drawn = count(figures, "output_tokens") or sum(image_tokens({**tool, **i}) for i in images)
    usage = cache_inside_input(
        count(figures, "input_tokens"), drawn, count(figures, "cached_tokens")
    )
    shares = {
        "input_image_tokens": count(part(figures, "input_tokens_details"), "image_tokens"),
        "cache_image_read_tokens": count(
            part(figures, "cached_tokens_details"), "cached_image_tokens"
        ),
        "output_image_tokens": drawn - count(part(figures, "output_tokens_details"), "text_tokens"),
    }
    authors = [part(image, "svg_usage") for image in images if "model" in part(image, "svg_usage")]
    return [
        (image_model(tool), usage, media_shares(shares)),
        *(
            (str(svg["model"]), Usage(count(svg, "input_tokens"), count(svg, "output_tokens")), ())
            for svg in authors
        ),
    ]
