//! The two distributions and the error curves, as an SVG.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::data::float::pretty_print_float;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use crate::{Pairs, Rates};

const SIZE: (u32, u32) = (900, 680);
const BINS: usize = 100;
/// How many thresholds an error curve is drawn through.
const STEPS: u32 = 600;
const FONT: (&str, u32) = ("sans-serif", 18);
const SAME_PERSON: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const DIFFERENT_PEOPLE: RGBColor = RGBColor(0xd5, 0x5e, 0x00);
const GRID: RGBColor = RGBColor(0xe5, 0xe5, 0xe5);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// The picture, with a threshold marked if there is one.
pub fn plot(pairs: &Pairs, threshold: Option<f64>) -> String {
    let threshold = threshold.filter(|threshold| threshold.is_finite());
    let picture = Picture {
        pairs,
        threshold,
        axis: axis(pairs, threshold),
    };
    let mut svg = String::new();
    picture
        .draw(SVGBackend::with_string(&mut svg, SIZE).into_drawing_area())
        .expect("drawing into a string cannot fail");
    svg
}

/// Scores as users know them. Irises with too little overlap have none, and match at no threshold.
fn shown<'a>(pairs: &'a Pairs, scores: &'a [f64]) -> impl Iterator<Item = f64> {
    scores
        .iter()
        .filter(|score| score.is_finite())
        .map(|score| pairs.sign * score)
}

/// A range with every score and the threshold in it.
fn axis(pairs: &Pairs, threshold: Option<f64>) -> Range<f64> {
    let all = || {
        shown(pairs, &pairs.genuine)
            .chain(shown(pairs, &pairs.impostor))
            .chain(threshold)
    };
    let least = all().reduce(f64::min).unwrap_or(0.0);
    let most = all().reduce(f64::max).unwrap_or(0.0);
    let size = least.abs().max(most.abs());
    // Scores that differ by no more than rounding could not be told apart by ticks.
    let margin = if most - least > 1e-9 * size {
        (most - least) / 50.0
    } else {
        size.max(1.0) / 2.0
    };
    least - margin..most + margin
}

fn percent(power_of_ten: i32) -> String {
    let decimals = (-2 - power_of_ten).max(0) as usize;
    format!("{:.decimals$}%", 10f64.powi(2 + power_of_ten))
}

struct Picture<'a> {
    pairs: &'a Pairs,
    threshold: Option<f64>,
    axis: Range<f64>,
}

impl Picture<'_> {
    fn draw(&self, area: Area<'_>) -> Drawn {
        area.fill(&WHITE)?;
        let (upper, lower) = area.split_vertically(SIZE.1 * 15 / 32);
        self.distributions(&upper)?;
        self.error_curves(&lower)?;
        area.present()
    }

    /// The score that is this share of the way along the axis.
    fn along(&self, share: f64) -> f64 {
        self.axis.start + share * (self.axis.end - self.axis.start)
    }

    /// A tick's text. One that misses zero by a rounding error would read -0.0.
    fn label(&self, score: f64) -> String {
        let is_zero = score.abs() < 1e-9 * (self.axis.end - self.axis.start);
        pretty_print_float(if is_zero { 0.0 } else { score }, true)
    }

    /// A histogram's outline, with its peak at 1.
    fn histogram(&self, scores: &[f64]) -> Vec<(f64, f64)> {
        let mut counts = [0f64; BINS];
        for score in shown(self.pairs, scores) {
            let share = (score - self.axis.start) / (self.axis.end - self.axis.start);
            counts[((share * BINS as f64) as usize).min(BINS - 1)] += 1.0;
        }
        let peak = counts.into_iter().fold(1.0, f64::max);
        let mut outline = Vec::new();
        for (bin, count) in counts.into_iter().enumerate() {
            for edge in [bin, bin + 1] {
                outline.push((self.along(edge as f64 / BINS as f64), count / peak));
            }
        }
        outline
    }

    fn distributions(&self, area: &Area<'_>) -> Drawn {
        let titles = ["same person", "different people"];
        let mut chart = panel(area, "Pairs, each kind scaled to its peak", titles)?
            .x_label_area_size(25)
            .build_cartesian_2d(self.axis.clone(), 0.0..1.0)?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .disable_y_axis()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(FONT)
            .x_label_formatter(&|&score| self.label(score))
            .draw()?;
        for (scores, colour) in [
            (&self.pairs.genuine, SAME_PERSON),
            (&self.pairs.impostor, DIFFERENT_PEOPLE),
        ] {
            let series = AreaSeries::new(self.histogram(scores), 0.0, colour.mix(0.35));
            chart.draw_series(series.border_style(colour))?;
        }
        chart.draw_series(self.threshold_line(0.0..1.0))?;
        Ok(())
    }

    /// Rates are drawn as powers of ten, down to that of one pair of two people.
    fn error_curves(&self, area: &Area<'_>) -> Drawn {
        let decades = (self.pairs.impostor.len() as f64).log10().ceil().max(1.0);
        let mut description = self.pairs.score_name.to_owned();
        if let Some(threshold) = self.threshold {
            description += &format!("; the dashed line is the threshold {threshold}");
        }
        let titles = ["false non-match", "false match"];
        let mut chart = panel(area, "Error rates per pair", titles)?
            .x_label_area_size(55)
            .build_cartesian_2d(self.axis.clone(), -decades..0.0)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .label_style(FONT)
            .x_label_formatter(&|&score| self.label(score))
            .x_desc(description)
            .y_labels(decades as usize + 1)
            .y_label_formatter(&|power| percent(power.round() as i32))
            .draw()?;

        let all_rates: Vec<Rates> = (0..=STEPS)
            .map(|step| self.along(f64::from(step) / f64::from(STEPS)))
            .map(|threshold| self.pairs.rates(threshold))
            .collect();
        let curve = |rate: fn(&Rates) -> f64, colour: RGBColor| {
            let point = |rates: &Rates| (rates.threshold, rate(rates).log10().max(-decades));
            LineSeries::new(all_rates.iter().map(point), colour.stroke_width(2))
        };
        chart.draw_series(curve(|rates| rates.false_non_match_rate, SAME_PERSON))?;
        chart.draw_series(curve(|rates| rates.false_match_rate, DIFFERENT_PEOPLE))?;
        chart.draw_series(self.threshold_line(-decades..0.0))?;
        Ok(())
    }

    fn threshold_line(
        &self,
        height: Range<f64>,
    ) -> impl Iterator<Item = DashedPathElement<std::array::IntoIter<(f64, f64), 2>, u32>> {
        self.threshold.into_iter().map(move |threshold| {
            let ends = [(threshold, height.start), (threshold, height.end)];
            DashedPathElement::new(ends, 6, 5, BLACK)
        })
    }
}

/// Starts a chart under its title and its legend. Those stay outside it, since the data may be anywhere.
fn panel<'a, 'b>(
    area: &'a Area<'b>,
    title: &str,
    [same_person, different_people]: [&str; 2],
) -> Result<ChartBuilder<'a, 'a, SVGBackend<'b>>, DrawingAreaErrorKind<std::io::Error>> {
    for (text, colour, left) in [
        (title, BLACK, 95),
        (same_person, SAME_PERSON, 600),
        (different_people, DIFFERENT_PEOPLE, 750),
    ] {
        area.draw_text(text, &FONT.into_font().color(&colour), (left, 16))?;
    }
    let mut builder = ChartBuilder::on(area);
    builder.margin(10).margin_top(40).margin_right(30);
    builder.y_label_area_size(85);
    Ok(builder)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two people with two captures each.
    fn pairs(score_name: &'static str, genuine: f64, impostor: f64) -> Pairs {
        let people = [0, 0, 1, 1];
        let score = |a: usize, b: usize| {
            if people[a] == people[b] {
                genuine
            } else {
                impostor
            }
        };
        Pairs::new(&people, score_name, score).unwrap()
    }

    #[test]
    fn text_stays_text() {
        let svg = plot(&pairs("<script>&", 0.1, 0.9), Some(0.5));
        assert!(svg.contains("&lt;script&gt;&amp;; the dashed line is the threshold 0.5"));
        assert!(!svg.contains("<script"));
    }

    #[test]
    fn the_tick_at_zero_has_no_sign() {
        let svg = plot(&pairs("distance", -0.52, 0.78), None);
        assert!(svg.lines().any(|line| line == "0"));
        assert!(!svg.lines().any(|line| line == "-0"));
    }

    #[test]
    fn scores_that_are_equal_missing_tiny_or_huge_are_drawn() {
        for (genuine, impostor) in [
            (0.0, 0.0),
            (1e6, 1e6f64.next_up()),
            (f64::INFINITY, f64::INFINITY),
            (1e-30, 2e-30),
            (-1e30, 1e30),
        ] {
            for threshold in [None, Some(0.5), Some(1e300), Some(f64::NAN)] {
                let svg = plot(&pairs("distance", genuine, impostor), threshold);
                assert!(svg.trim_end().ends_with("</svg>"));
                assert!(!svg.contains("NaN"), "{genuine}, {impostor}, {threshold:?}");
            }
        }
    }
}
