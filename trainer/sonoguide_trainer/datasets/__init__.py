"""Readers of the real data: public sets of stills, and a site's own images, clips and recordings."""
