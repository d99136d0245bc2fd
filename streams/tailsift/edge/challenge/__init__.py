"""The challenge: a proof of work buys a signed pass. docs/challenge.md has the design.

gate        what a challenged request and a proof are answered, for every web server and the middleware
passes      makes and verifies puzzles and passes
visitors    whom a pass is bound to
page        the page, from page.html and solver.js
secret      the key that signs
references  the code on the page, by which `tailsift explain` finds the request
"""
