#!/bin/sh
# Removes the rules that the enforcer leaves when it stops. Adding the table first makes that safe to repeat.
nft "add table inet $table; delete table inet $table"
