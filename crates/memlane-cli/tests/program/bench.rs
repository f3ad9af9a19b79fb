//! `memlane bench`: the shape of what it reports. No test depends on a speed.

use crate::program::{Folder, Outcome};
use crate::{PerDevice, Plain, named};

pub(crate) const PER_DEVICE: PerDevice = named![one_run_gives_every_figure_and_a_chart_of_them];
pub(crate) const PLAIN: Plain = named![
    the_table_has_a_row_for_each_size,
    the_chart_can_be_printed_even_for_one_size,
    a_size_that_cannot_be_measured_is_refused,
    a_busy_run_says_so_and_gives_the_tail,
];

fn one_run_gives_every_figure_and_a_chart_of_them(device: &str) {
    let folder = Folder::new();
    let arguments = format!("bench --device {device} --max-size 100000 --millis 0 --svg chart.svg");
    let report = folder.memlane(&arguments).json();
    let rows = report["rows"].as_array().unwrap();
    let sizes: Vec<_> = rows.iter().map(|row| row["bytes"].as_u64().unwrap()).collect();
    assert_eq!(sizes, [4096, 16384, 65536, 100_000]);
    for rates in rows.iter().flat_map(|row| [&row["upload"], &row["download"]]) {
        for lane in ["driver", "memlane", "pinned"] {
            let spread = ["low", "median", "high"].map(|name| rates[lane][name].as_f64().unwrap());
            assert!(spread[0] > 0.0 && spread.is_sorted(), "{rates}");
        }
    }

    let svg = std::fs::read_to_string(folder.0.path().join("chart.svg")).unwrap();
    let chart = roxmltree::Document::parse(&svg).unwrap();
    let texts: Vec<_> = chart.descendants().filter_map(|node| node.text()).collect();
    assert!(texts.iter().any(|text| text.contains(report["device_name"].as_str().unwrap())));
    let last = format!("{:.1}", rows[3]["download"]["memlane"]["median"].as_f64().unwrap());
    assert!(texts.contains(&&last[..]), "{last} is not in {svg}");
}

fn the_table_has_a_row_for_each_size() {
    let text = Folder::new().memlane("bench --max-size 64KiB --millis 0").text();
    let rows = text.lines().filter(|line| line.contains("KiB"));
    assert_eq!(
        rows.map(|row| row.split_whitespace().count()).collect::<Vec<_>>(),
        [10; 3],
        "{text}"
    );
}

fn the_chart_can_be_printed_even_for_one_size() {
    let svg = Folder::new().memlane("bench --max-size 4KiB --millis 0 --svg -").text();
    assert!(roxmltree::Document::parse(&svg).unwrap().root_element().has_tag_name("svg"));
    assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
}

fn a_size_that_cannot_be_measured_is_refused() {
    Folder::new().memlane("bench --max-size 0").fails_with(&["--max-size", "4 KiB"]);
    Folder::new().memlane("bench --max-size 1PiB").fails_with(&["--max-size", "at most"]);
}

fn a_busy_run_says_so_and_gives_the_tail() {
    let arguments = "bench --max-size 16KiB --millis 0 --busy 2";
    let text = Folder::new().memlane(arguments).text();
    assert!(text.contains("and 2 busy threads") && text.contains("95th percentile"), "{text}");
    assert_eq!(text.lines().filter(|line| line.contains("KiB")).count(), 4, "{text}");

    let report = Folder::new().memlane(arguments).json();
    let rate = &report["rows"][1]["download"]["memlane"];
    let spread = ["p95", "low", "median"].map(|name| rate[name].as_f64().unwrap());
    assert!(report["busy"] == 2 && spread[0] > 0.0 && spread.is_sorted(), "{report}");
    Folder::new().memlane("bench --busy 1000000").fails_with(&["--busy", "at most"]);
}
