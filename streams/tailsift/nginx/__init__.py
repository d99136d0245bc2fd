"""Sets tailsift up in an nginx server, and checks that it works there. docs/enforcing.md describes both.

`config` reads nginx's files, `scopes` works out what each block inherits, and `includes` decides what each
needs. `plan` turns that into changes to files, which `applying` makes or rolls back. `doctor` joins what
`inspection` finds in the files with what `probing` finds by sending requests.
"""
