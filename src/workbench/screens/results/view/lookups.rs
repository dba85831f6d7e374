//! Draws the result of looking up a user or an item in a recommender: a user's history beside their recommendations, or
//! an item's nearest neighbours beside the list that the item was opened from.
//!
//! Each lookup adds a *page* to a trail, like a browser's history. The *basket* is a list of hand-picked items, which
//! stands for the history of a new user.

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::Span;

use super::lists::{ItemList, ValueKind};
use crate::support::text::quote;
use crate::support::units;
use crate::support::units::counted;
use crate::workbench::screens::results::lookups::{LookupPage, LookupSubject, RecommenderLookups, SearchKind};
use crate::workbench::shell::app::Click;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted};
use crate::workbench::widgets::zones::ClickZones;

pub fn draw(buffer: &mut Buffer, area: Rect, lookups: &RecommenderLookups, zones: &mut ClickZones) {
    let mut rows = RowWriter::new(buffer, area);
    let (top, body) = (rows.take_rows(1).inner(Margin::new(1, 0)), rows.remaining);
    RowWriter::new(buffer, top).line(match &lookups.search_input {
        Some((kind, line)) => {
            let question = if *kind == SearchKind::User { "User id: " } else { "Item id or label: " };
            let typed_text = text::input_spans(line, usize::from(top.width) - question.len());
            [vec![Span::styled(question, theme::ACCENT)], typed_text].concat()
        }
        None => breadcrumbs(lookups, top.width.into()),
    });
    // The error from a failed lookup is shown in place of the current page.
    let Some((page, earlier_pages)) = lookups.pages.split_last().filter(|_| lookups.failure.is_none()) else {
        let inside = theme::draw_panel(buffer, body, "Recommendations", "");
        let advice = "Press u to look up a user, / for an item, or 4 for another run.";
        let lines = match &lookups.failure {
            Some(error) => text::failure_lines(&error.to_string(), advice, inside.width.min(90)),
            None if lookups.pending_query.is_some() => vec![muted("Reading the model…").into()],
            None => text::wrap(advice, inside.width, theme::UNSTYLED),
        };
        return text::draw_centred_message(buffer, inside, lines);
    };
    let [left, right] = body.layout(&Layout::horizontal([Constraint::Fill(1); 2]));
    match (&page.result.subject, earlier_pages.last()) {
        (LookupSubject::User { .. } | LookupSubject::HeldOut(_) | LookupSubject::Basket, _) => {
            history_list(page).draw(buffer, left, page.is_history_focused, zones)
        }
        (LookupSubject::UnknownUser(id), _) => {
            let inside = theme::draw_panel(buffer, left, "History", "none");
            let warning = format!("! The model has no user {}.\nSo these are the most popular items.\n\n", quote(id));
            let advice = "Press u to try another id.";
            let lines =
                [text::wrap(&warning, inside.width, theme::WARNING), text::wrap(advice, inside.width, theme::UNSTYLED)];
            text::draw_centred_message(buffer, inside, lines.concat());
        }
        (LookupSubject::Item(_), Some(previous_page)) => {
            let list = if previous_page.is_history_focused {
                history_list(previous_page)
            } else {
                suggestion_list(previous_page)
            };
            list.draw(buffer, left, /* has_focus */ true, zones);
            // A click on the previous page's list goes back to that page.
            zones.add(left, Click::Key(KeyCode::Esc));
            theme::fade(buffer, left);
        }
        _ => return suggestion_list(page).draw(buffer, body, /* has_focus */ true, zones),
    }
    let area_above_reasons = super::reasons::draw(buffer, right, page);
    suggestion_list(page).draw(buffer, area_above_reasons, !page.is_history_focused, zones);
}

/// The left-hand list. `page.result.history` holds a user's training items, their held-out items, or the basket,
/// depending on the page's subject.
fn history_list(page: &LookupPage) -> ItemList<'_> {
    let items = &page.result.history;
    let item_count_text = counted(items.len() as u64, "item");
    let (title, detail, value_kind, empty_message) = match page.result.subject {
        LookupSubject::HeldOut(_) => {
            ("Held out", item_count_text, ValueKind::Weight, "None of this user's items was held out.")
        }
        LookupSubject::Basket => (
            "Basket",
            "B adds or removes".into(),
            ValueKind::UserCount,
            "The basket is empty. Press B on an item to add it.",
        ),
        _ => {
            let detail = match page.result.subject {
                LookupSubject::User { history_len, .. } if history_len > items.len() => {
                    format!("top {} of {}", units::count(items.len() as u64), units::count(history_len as u64))
                }
                _ => format!("{item_count_text} trained on"),
            };
            let has_ratings = matches!(page.result.subject, LookupSubject::User { has_ratings: true, .. });
            let value_kind = if has_ratings { ValueKind::Rating } else { ValueKind::Weight };
            ("History", detail, value_kind, "This user has no training pairs.")
        }
    };
    ItemList {
        title: title.into(),
        detail,
        items,
        value_kind,
        cursor: page.history_cursor,
        hits: hit_ids(page),
        empty_message,
    }
}

/// The ids of the held-out items that are among the recommendations.
fn hit_ids(page: &LookupPage) -> Vec<&str> {
    let LookupSubject::HeldOut(_) = page.result.subject else { return Vec::new() };
    let held_out_items = &page.result.history;
    let suggested_ids = page.result.suggestions.iter().map(|item| item.id.as_str());
    suggested_ids.filter(|id| held_out_items.iter().any(|held_out| held_out.id == *id)).collect()
}

/// The right-hand list: recommendations, an item's neighbours, or search matches. In the messages, a *return* is a
/// purchase that was sent back, and the *validation model* is the one that was trained without the held-out items.
fn suggestion_list(page: &LookupPage) -> ItemList<'_> {
    let items = &page.result.suggestions;
    let (title, detail, value_kind, empty_message) = match &page.result.subject {
        LookupSubject::User { returned_every_item: true, .. } => (
            "Most popular",
            "user has only returns".into(),
            ValueKind::UserCount,
            "This user returned every item. Press n for the next user.",
        ),
        LookupSubject::User { includes_seen, .. } => (
            "Recommended",
            if *includes_seen { "seen items included" } else { "new to them" }.into(),
            ValueKind::Score,
            "The model has no other item for this user. Press n for the next user.",
        ),
        LookupSubject::HeldOut(_) => (
            "Validation list",
            format!("✓ {}", counted(hit_ids(page).len() as u64, "hit")),
            ValueKind::Score,
            "The validation model has no list for this user.",
        ),
        LookupSubject::Basket if !page.result.history.is_empty() => {
            ("Recommended", "for the basket".into(), ValueKind::Score, "The model has no other item for this basket.")
        }
        LookupSubject::Item(item) => (
            "Nearest",
            format!("to {}", item.display_name.as_ref().unwrap_or(&item.id)),
            ValueKind::Similarity,
            // The value of a looked-up item is its number of users.
            match item.value > 0.0 {
                true => "There is no other item to compare it with. Press u for a user.",
                false => "This item has only returns, so the model cannot tell what it is like. Press / for another.",
            },
        ),
        LookupSubject::ItemSearch(typed_text) if !typed_text.is_empty() => (
            "Items",
            format!("matching {}", quote(typed_text)),
            ValueKind::UserCount,
            "No id or label contains that text. Try fewer letters.",
        ),
        _ => ("Most popular", String::new(), ValueKind::UserCount, "Press u to look up a user."),
    };
    ItemList {
        title: title.into(),
        detail,
        items,
        value_kind,
        cursor: page.suggestion_cursor,
        hits: hit_ids(page),
        empty_message,
    }
}

/// The trail of lookups that led to the current one, cut at its start to fit `width`.
fn breadcrumbs(lookups: &RecommenderLookups, width: usize) -> Vec<Span<'static>> {
    let name = |page: &LookupPage| match &page.result.subject {
        LookupSubject::User { id, .. } | LookupSubject::UnknownUser(id) => format!("user {id}"),
        LookupSubject::HeldOut(id) => format!("held out of {id}"),
        LookupSubject::Basket => "basket".to_owned(),
        LookupSubject::ItemSearch(typed_text) if typed_text.is_empty() => "most popular".to_owned(),
        LookupSubject::ItemSearch(typed_text) => format!("/{typed_text}"),
        LookupSubject::Item(item) => item.display_name.clone().unwrap_or_else(|| format!("item {}", item.id)),
    };
    let Some((page, earlier_pages)) = lookups.pages.split_last() else { return Vec::new() };
    let detail = match &page.result.subject {
        LookupSubject::User { position, user_count, .. } => {
            format!(" · {} of {}", units::count(*position as u64 + 1), counted(*user_count as u64, "user"))
        }
        // The value of a looked-up item is its number of users.
        LookupSubject::Item(item) => format!(" · used by {}", units::count(item.value as u64)),
        _ => String::new(),
    };
    let current_name = text::truncate(&name(page), width / 2);
    let earlier_names: String = earlier_pages.iter().map(|page| text::truncate(&name(page), 24) + " › ").collect();
    let earlier_names =
        text::truncate_start(&earlier_names, width.saturating_sub(text::width(&current_name) + text::width(&detail)));
    vec![muted(earlier_names), Span::styled(current_name, theme::ACCENT), muted(detail)]
}
