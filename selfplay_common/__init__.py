"""What every package needs: errors, files, compilation and the data that games hand over."""
