//! Where a node's text starts and ends. Rows count from 0, and offsets are in bytes.

use super::document::Document;
use crate::inventory::tree::{Data, Mark, Node};
use regex::{Regex, regex};
use std::ops::Range;

pub fn row(mark: Mark) -> usize {
    (mark.line as usize).saturating_sub(1)
}

pub fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Empty but for spaces and a comment.
pub fn is_blank(text: &str) -> bool {
    text.trim_start().chars().next().is_none_or(|first| first == '#')
}

fn has_dash(line: &str) -> bool {
    line.split_whitespace().next() == Some("-")
}

impl Document {
    pub fn line(&self, row: usize) -> &str {
        self.lines.get(row).and_then(|span| self.text.get(span.clone())).unwrap_or_default()
    }

    /// 0 past the end.
    pub fn byte(&self, offset: usize) -> u8 {
        self.text.as_bytes().get(offset).copied().unwrap_or(0)
    }

    pub fn offset(&self, mark: Mark) -> Option<usize> {
        let line = self.line(row(mark));
        let within = line.char_indices().nth(mark.column as usize).map_or(line.len(), |(index, _)| index);
        Some(self.lines.get(row(mark))?.start + within)
    }

    pub fn row_at(&self, offset: usize) -> usize {
        self.lines.partition_point(|line| line.start <= offset).saturating_sub(1)
    }

    pub fn starts_line(&self, offset: usize) -> bool {
        let row = self.row_at(offset);
        self.lines.get(row).is_some_and(|line| line.start + indent_of(self.line(row)) == offset)
    }

    /// Past what `pattern` matches at `offset`.
    fn past(&self, pattern: &Regex, offset: usize) -> Option<usize> {
        Some(offset + pattern.find(self.text.get(offset..)?)?.end())
    }

    /// Past spaces, line ends and comments.
    pub fn skip_blanks(&self, offset: usize) -> usize {
        self.past(regex!(r"\A([ \t\r\n\f]|#.*)*"), offset).unwrap_or(offset)
    }

    /// Past the node's anchor and tag.
    pub fn content_start(&self, node: &Node) -> Option<usize> {
        let mut start = self.offset(node.start)?;
        while matches!(self.byte(start), b'&' | b'!') {
            start = self.skip_blanks(start + self.text.get(start..)?.find([' ', '\t', '\r', '\n'])?);
        }
        Some(start)
    }

    fn first_byte(&self, node: &Node) -> u8 {
        self.content_start(node).map_or(0, |offset| self.byte(offset))
    }

    pub fn quote_of(&self, node: &Node) -> Option<u8> {
        node.scalar().map(|_| self.first_byte(node)).filter(|byte| b"\"'".contains(byte))
    }

    pub fn is_flow(&self, node: &Node) -> bool {
        matches!((&node.data, self.first_byte(node)), (Data::List(_), b'[') | (Data::Map(_), b'{'))
    }

    pub fn is_inside_brackets(&self, mark: Mark) -> bool {
        let holds = |node: &&Node| node.scalar().is_none() && !node.aliased && (node.start..node.end).contains(&mark);
        let mut around = vec![&self.root];
        while let Some(node) = around.pop() {
            if self.is_flow(node) {
                return true;
            }
            around.extend(node.items().iter().chain(node.pairs().map(|pair| pair.1)).filter(holds));
        }
        false
    }

    /// For a scalar, an alias or a collection in brackets.
    pub fn span(&self, node: &Node) -> Option<Range<usize>> {
        let start = self.content_start(node)?;
        // The parser's end for a quoted scalar runs on over any comment.
        let end = match self.quote_of(node) {
            Some(_) => self.past(regex!(r#"(?s)\A("(\\.|[^"\\])*"|'(''|[^'])*')"#), start),
            None => self.offset(node.end),
        };
        Some(start..end?)
    }

    /// The row and column of the dash before an item.
    pub fn dash(&self, item: &Node) -> Option<(usize, usize)> {
        (0..=row(item.start)).rev().find(|row| has_dash(self.line(*row))).map(|row| (row, indent_of(self.line(row))))
    }

    /// The column of a block list's dashes.
    pub fn block_indent(&self, list: &Node) -> Option<usize> {
        let first = list.items().first().filter(|_| !list.aliased && !self.is_flow(list))?;
        Some(self.dash(first)?.1)
    }

    /// The last row of the item or entry that starts at `first` and column `indent`. Indented comments at its
    /// end count with `comments`.
    pub fn last_row(&self, first: usize, indent: usize, comments: bool) -> usize {
        let is_entry = !has_dash(self.line(first)) || indent_of(self.line(first)) < indent;
        let mut last = first;
        for (row, line) in (first + 1..self.lines.len()).map(|row| (row, self.line(row))) {
            let closes = line.trim_start().starts_with([']', '}']);
            let inside =
                indent_of(line) > indent || indent_of(line) == indent && (closes || is_entry && has_dash(line));
            match (is_blank(line), inside) {
                (false, false) => break,
                (false, true) => last = row,
                (true, true) if comments && !line.trim().is_empty() => last = row,
                _ => {}
            }
        }
        last
    }
}
