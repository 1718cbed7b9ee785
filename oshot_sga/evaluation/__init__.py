"""AP, TIDE, comparisons and reports. Matplotlib and Jinja load only when they are used."""

from oshot_sga.evaluation.evaluators import CrossDomainEvaluator, RunEvaluator, TIDEEvaluator
from oshot_sga.evaluation.predictions import category_ids_for, to_entries, write_predictions
from oshot_sga.evaluation.results import write_results
from oshot_sga.evaluation.text import format_results

__all__ = [
    "CrossDomainEvaluator",
    "RunEvaluator",
    "TIDEEvaluator",
    "category_ids_for",
    "format_results",
    "to_entries",
    "write_predictions",
    "write_results",
]
