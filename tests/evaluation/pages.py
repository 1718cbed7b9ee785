"""Run folders to report on, and reading the pages that come out."""

from html.parser import HTMLParser

from oshot_sga.evaluation import write_results
from tests.evaluation.cases import A, dataset_of, evaluate_run, perfect, thing

ODD = r"=<img src=x onerror=alert(1)>|*a*_$\frac{$&%#"
RUN = {"method": "rotation", "device": "cpu"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.sources, self.text = [], ""
        self.feed(html.partition("</style>")[2])
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.sources += [value for key, value in attributes if key == "src"]

    def handle_data(self, data):
        self.text += data


def write_run(folder, name, seed, hits, label="cat", dataset="toy", **options):
    """Ten pictures of one object: the first `hits` are found at 0 steps, and all at 5."""
    truth = [[thing(label, A)]] * 10
    by_steps = {0: perfect(truth[:hits]) + [[]] * (10 - hits), 5: perfect(truth)}
    evaluation = evaluate_run(dataset_of(truth, [label], dataset, folder.parent), by_steps)
    write_results(folder, name=name, seed=seed, datasets={dataset: evaluation}, **RUN, **options)
