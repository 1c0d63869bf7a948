"""Prints dashboard.json, by Grafana's Foundation SDK:

build/venv/bin/python deploy/prometheus/make_dashboard.py > deploy/prometheus/dashboard.json
"""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import LegendDisplayMode, LegendPlacement
from grafana_foundation_sdk.models.dashboard import DataSourceRef, VariableRefresh

SOURCE = DataSourceRef(type_val="prometheus", uid="${source}")
CHOSEN = '{batch_job=~"$batch_job", node=~"$node"}'


def rate(name):
    return f"rate(offramp_{name}{CHOSEN}[$__rate_interval])"


def total(name):
    return f"sum({rate(name)})"


def gauge(name):
    return f"offramp_{name}{CHOSEN}"


def spread(name):
    buckets = f"sum by (le) ({rate(name + '_bucket')})"
    return {
        "median": f"histogram_quantile(0.5, {buckets})",
        "99th percentile": f"histogram_quantile(0.99, {buckets})",
        "mean": f"{total(name + '_sum')} / {total(name + '_count')}",
    }


WAITED = total("rank_wait_seconds_sum")
SLOWEST = gauge("slowest_rank_wait_seconds")
# A stager has no ranks, and so no fastest one.
FASTEST = f"({gauge('fastest_rank_wait_seconds')} > 0)"

# Title, unit, and a query for each legend.
PANELS = [
    (
        "Throughput",
        "binBps",
        {"accepted": total("accepted_bytes_total"), "written": total("written_bytes_total")},
    ),
    ("A rank's wait for a step", "s", spread("rank_wait_seconds")),
    (
        "Jitter in the latest step",
        "s",
        {"slowest rank": f"max({SLOWEST})", "fastest rank": f"min{FASTEST}"},
    ),
    (
        "The ranks' time on output",
        "percentunit",
        {"share": f"{WAITED} / ({WAITED} + {total('rank_compute_seconds_total')})"},
    ),
    ("From accepted to durable", "s", spread("durable_latency_seconds")),
    ("Steps by state", "cpm", {"{{state}}": f"60 * sum by (state) ({rate('steps_total')})"}),
    (
        "The fullest arena",
        "percentunit",
        {
            "held": f"max({gauge('arena_held_bytes')} / ({gauge('arena_size_bytes')} > 0))",
            "time full": f"max({rate('arena_full_seconds_total')})",
        },
    ),
    ("Slot delay", "s", spread("slot_delay_seconds")),
    (
        "Compression ratio",
        "none",
        {"ratio": f"{total('codec_input_bytes_total')} / {total('codec_output_bytes_total')}"},
    ),
    ("Peer traffic", "binBps", {"{{kind}}": f"sum by (kind) ({rate('peer_bytes_total')})"}),
    (
        "The dedicated cores' idle share",
        "percentunit",
        {
            "idle": f"1 - sum({rate('cpu_seconds_total')} and {gauge('dedicated_cores')} > 0)"
            f" / sum({gauge('dedicated_cores')})"
        },
    ),
    ("Busy writers", "none", {"{{phase}}": f"sum by (phase) ({rate('writer_seconds_total')})"}),
]


def choice_of(label, among=""):
    return (
        dashboard.QueryVariable(label)
        .datasource(SOURCE)
        .query(f"label_values(offramp_ranks{among}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )


def panel_of(title, unit, queries):
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(LegendDisplayMode.LIST)
        .placement(LegendPlacement.BOTTOM)
    )
    panel = timeseries.Panel().title(title).datasource(SOURCE).unit(unit).min(0).legend(legend)
    for letter, (name, query) in zip("ABC", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(name))
    return panel.span(8).height(8)


def make():
    board = (
        dashboard.Dashboard("offramp")
        .uid("offramp")
        .refresh("30s")
        .time("now-1h", "now")
        .with_variable(dashboard.DatasourceVariable("source").type("prometheus"))
        .with_variable(choice_of("batch_job"))
        .with_variable(choice_of("node", '{batch_job=~"$batch_job"}'))
    )
    for number, panel in enumerate(PANELS, start=1):
        board.with_panel(panel_of(*panel).id(number))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build())


if __name__ == "__main__":
    print(make())
