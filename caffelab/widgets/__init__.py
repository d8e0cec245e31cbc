"""The live views. static/ holds their JavaScript and CSS, and static/bundles/ what `npm run build` makes of those."""
