"""What every package needs: errors, files, compilation and the data that crosses the seam."""
