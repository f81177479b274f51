"""From strings to trees and word vectors."""
