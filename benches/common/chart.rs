//! Bar charts, as SVG.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use std::path::Path;

pub struct Panel {
    pub title: String,
    /// A label, a value and how to print it. The first bar is ours.
    pub bars: Vec<(String, f64, String)>,
}

const OURS: RGBColor = RGBColor(0, 110, 180);
const OTHERS: RGBColor = RGBColor(170, 175, 180);
const WIDTH: i32 = 450;
const ROW: i32 = 22;
const LABELS: i32 = 150;

/// Draws the panels two abreast, each on a scale of its own that starts at zero. Any further
/// lines of `title` are a caption.
pub fn draw(path: &Path, title: &str, panels: &[Panel]) -> anyhow::Result<()> {
    let rows = panels
        .iter()
        .map(|panel| panel.bars.len())
        .max()
        .unwrap_or(0) as i32;
    let height = (rows + 2) * ROW;
    let heading = ROW * title.lines().count() as i32;
    let size = (
        2 * WIDTH as u32,
        28 + heading as u32 + panels.len().div_ceil(2) as u32 * height as u32,
    );
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    let font = |size: i32, side: HPos| {
        TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center))
    };
    for (row, line) in (1..).zip(title.lines()) {
        let size = if row == 1 { 21 } else { 16 };
        page.draw_text(line, &font(size, HPos::Left), (14, row * ROW))?;
    }

    for (index, panel) in (0..).zip(panels) {
        let (left, top) = (index % 2 * WIDTH, 38 + heading + index / 2 * height);
        page.draw_text(&panel.title, &font(18, HPos::Left), (left + 14, top))?;
        let longest = panel
            .bars
            .iter()
            .map(|bar| bar.1)
            .fold(f64::MIN_POSITIVE, f64::max);
        for (row, (label, value, text)) in (1..).zip(&panel.bars) {
            let (x, y) = (left + LABELS, top + row * ROW);
            let end = x + 1 + (value / longest * f64::from(WIDTH - LABELS - 80)) as i32;
            let colour = if row == 1 { OURS } else { OTHERS };
            page.draw(&Rectangle::new([(x, y - 8), (end, y + 8)], colour.filled()))?;
            page.draw_text(label, &font(16, HPos::Right), (x - 8, y))?;
            page.draw_text(text, &font(16, HPos::Left), (end + 6, y))?;
        }
    }
    Ok(page.present()?)
}
