"""Reads an HTML report."""

from html.parser import HTMLParser

from tests.support import forge


class Page(HTMLParser):
    def __init__(self, flags=""):
        super().__init__()
        self.tags, self.text = [], ""
        result = forge(f"budget report --format html {flags}")
        assert result.code == 0, result
        self.feed(result.out)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def having(self, css_class):
        return [attributes for _, attributes in self.tags if attributes.get("class") == css_class]

    @property
    def bars(self):
        return [bar["title"] for bar in self.having("bar")]
