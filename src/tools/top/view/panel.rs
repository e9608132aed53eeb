//! The frame around each chart and table.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Padding, Paragraph, Wrap};

/// Draws a frame with a title and, if it fits, a note. Returns the area inside.
pub fn panel(frame: &mut Frame, area: Rect, title: Line, note: &str) -> Rect {
    let mut block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Color::DarkGray)
        .title_style(Style::reset())
        .padding(Padding::horizontal(1));
    let note = Line::from(format!(" {note} ").dim()).right_aligned();
    if note.width() > 2 && title.width() + note.width() + 2 < usize::from(area.width) {
        block = block.title(note);
    }
    let block = block.title(title);
    frame.render_widget(&block, area);
    block.inner(area)
}

/// Says why a panel is empty.
pub fn placeholder(frame: &mut Frame, area: Rect, text: &str) {
    frame.render_widget(Paragraph::new(text.dim()).wrap(Wrap { trim: true }), area);
}
