//! The two distributions and the error curves, as an SVG.

use crate::Pairs;

const BINS: usize = 100;
const LEFT: f64 = 70.0;
const WIDTH: f64 = 620.0;
const HEIGHT: f64 = 190.0;
const COLOURS: [&str; 2] = ["#0072b2", "#d55e00"];

fn text(x: f64, y: f64, anchor: &str, colour: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' fill='{colour}'>{words}</text>\n")
}

fn line(points: impl IntoIterator<Item = (f64, f64)>, style: &str) -> String {
    let points: Vec<String> = points
        .into_iter()
        .map(|(x, y)| format!("{x:.1},{y:.1}"))
        .collect();
    format!("<polyline points='{}' {style}/>\n", points.join(" "))
}

/// The picture, with a threshold marked if there is one.
pub fn plot(pairs: &Pairs, threshold: Option<f64>) -> String {
    // Irises with too little overlap have no score, and match at no threshold.
    let scores = [&pairs.genuine, &pairs.impostor].map(|scores| {
        scores
            .iter()
            .filter(|score| score.is_finite())
            .map(|score| pairs.sign * score)
    });
    let all = scores.clone().into_iter().flatten().chain(threshold);
    let (least, most) = all.fold((f64::MAX, f64::MIN), |(least, most), score| {
        (least.min(score), most.max(score))
    });
    let (least, most) = if least < most {
        (least, most)
    } else {
        (least.min(0.0), most.max(0.0) + 1.0)
    };
    let decade = 10f64.powf(((most - least) / 8.0).log10().floor());
    let tick = [1.0, 2.0, 5.0, 10.0]
        .map(|multiple| multiple * decade)
        .into_iter()
        .find(|tick| 8.0 * tick >= most - least)
        .unwrap_or(decade);
    let low = (least / tick).floor() * tick;
    let ticks = (most / tick).ceil() - (least / tick).floor();
    let x = |score: f64| LEFT + WIDTH * (score - low) / (ticks * tick);
    let tops = [40.0, 280.0];

    let mut svg = "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 525' font-family='sans-serif' font-size='13'>\n<rect width='720' height='525' fill='white'/>\n".to_owned();
    for score in (0..=ticks as usize).map(|index| low + index as f64 * tick) {
        svg.extend(tops.map(|top| {
            line(
                [(x(score), top), (x(score), top + HEIGHT)],
                "stroke='#e5e5e5'",
            )
        }));
        svg += &text(
            x(score),
            tops[1] + HEIGHT + 18.0,
            "middle",
            "black",
            &format!(
                "{:.*}",
                (-tick.log10().floor()).max(0.0) as usize,
                score + 0.0
            ),
        );
    }
    let decades = (pairs.impostor.len() as f64).log10().ceil().max(1.0);
    let y = |rate: f64| tops[1] + HEIGHT * (-rate.log10() / decades).min(1.0);
    for power in 0..=decades as i32 {
        let at = y(10f64.powi(-power));
        let percent = format!("{:.*}%", (power - 2).max(0) as usize, 10f64.powi(2 - power));
        svg += &(line([(LEFT, at), (LEFT + WIDTH, at)], "stroke='#e5e5e5'")
            + &text(LEFT - 6.0, at + 4.0, "end", "black", &percent));
    }

    let legends = [
        ["same person", "false non-match"],
        ["different people", "false match"],
    ];
    for (kind, (scores, colour)) in scores.into_iter().zip(COLOURS).enumerate() {
        let mut bins = [0f64; BINS];
        scores.for_each(|score| {
            bins[(((x(score) - LEFT) / WIDTH * BINS as f64) as usize).min(BINS - 1)] += 1.0
        });
        let tallest = bins.into_iter().fold(1.0, f64::max);
        let base = tops[0] + HEIGHT;
        let steps = bins.iter().enumerate().flat_map(|(bin, count)| {
            [bin, bin + 1].map(|edge| {
                (
                    LEFT + WIDTH * edge as f64 / BINS as f64,
                    base - HEIGHT * count / tallest,
                )
            })
        });
        svg += &line(
            [(LEFT, base)]
                .into_iter()
                .chain(steps)
                .chain([(LEFT + WIDTH, base)]),
            &format!("fill='{colour}' fill-opacity='0.35' stroke='{colour}'"),
        );
        let curve = (0..=600).map(|step| pairs.rates(low + ticks * tick * f64::from(step) / 600.0));
        svg += &line(
            curve.map(|rates| {
                (
                    x(rates.threshold),
                    y([rates.false_non_match_rate, rates.false_match_rate][kind]),
                )
            }),
            &format!("fill='none' stroke='{colour}' stroke-width='2'"),
        );
        svg.extend(tops.into_iter().zip(legends[kind]).map(|(top, legend)| {
            text(
                LEFT + WIDTH
                    - if (kind == 0) == (pairs.sign > 0.0) {
                        130.0
                    } else {
                        0.0
                    },
                top - 10.0,
                "end",
                colour,
                legend,
            )
        }));
    }
    svg.extend(
        tops.into_iter()
            .zip([
                "Pairs, each kind scaled to its peak",
                "Error rates per pair",
            ])
            .map(|(top, title)| text(LEFT, top - 10.0, "start", "black", title)),
    );
    svg.extend(threshold.into_iter().flat_map(|threshold| {
        tops.map(|top| {
            line(
                [(x(threshold), top), (x(threshold), top + HEIGHT)],
                "stroke='black' stroke-dasharray='5 4'",
            )
        })
    }));
    let marked = threshold
        .map(|threshold| format!("; the dashed line is the threshold {threshold}"))
        .unwrap_or_default();
    svg + &text(
        LEFT + WIDTH / 2.0,
        tops[1] + HEIGHT + 42.0,
        "middle",
        "black",
        &format!("{}{marked}", pairs.score_name),
    ) + "</svg>\n"
}
