! The wave equation on a rectangular membrane that is clamped at its edge, by leapfrog on a grid of
! ranks. This file knows nothing of output.
module membrane
  use, intrinsic :: iso_fortran_env, only: real64
  use mpi
  implicit none
  private
  public :: patch, split, pluck, advance

  integer, parameter, public :: cells(2) = [150, 100]
  real(real64), parameter, public :: spacing_m = 0.01_real64, time_step_s = 5e-5_real64
  real(real64), parameter :: speed_m_s = 100

  ! One rank's part. The arrays run from 0 to count + 1: they have a layer of ghost cells.
  type :: patch
    integer :: comm
    integer :: start(2) ! The number of cells before this patch.
    integer :: count(2)
    real(real64), allocatable :: height(:, :), previous(:, :)
  end type patch

contains

  subroutine split(comm, own)
    integer, intent(in) :: comm
    type(patch), intent(out) :: own
    integer :: ranks, rank, grid(2), place(2), ierr
    call MPI_Comm_size(comm, ranks, ierr)
    grid = 0
    call MPI_Dims_create(ranks, 2, grid, ierr)
    if (any(grid > cells)) error stop 'wave: there are more ranks than cells along an edge'
    call MPI_Cart_create(comm, 2, grid, [.false., .false.], .false., own%comm, ierr)
    call MPI_Comm_rank(own%comm, rank, ierr)
    call MPI_Cart_coords(own%comm, rank, 2, place, ierr)
    own%start = place * cells / grid
    own%count = (place + 1) * cells / grid - own%start
    allocate (own%height(0:own%count(1) + 1, 0:own%count(2) + 1), source=0.0_real64)
    allocate (own%previous(0:own%count(1) + 1, 0:own%count(2) + 1), source=0.0_real64)
  end subroutine split

  ! A bump at rest, off the centre.
  subroutine pluck(own)
    type(patch), intent(inout) :: own
    integer :: i, j
    do j = 1, own%count(2)
      do i = 1, own%count(1)
        own%height(i, j) = 1e-3_real64 * exp(-sum((own%start + [i, j] - [50, 40])**2) / 50.0_real64)
      end do
    end do
    own%previous(:, :) = own%height
  end subroutine pluck

  subroutine advance(own)
    type(patch), intent(inout) :: own
    real(real64), parameter :: courant_squared = (speed_m_s * time_step_s / spacing_m)**2
    real(real64), allocatable :: next(:, :)
    integer :: i, j
    call exchange(own%comm, own%count(1), own%count(2), own%height)
    call move_alloc(own%previous, next)
    do j = 1, own%count(2)
      do i = 1, own%count(1)
        next(i, j) = (2 * own%height(i, j) - next(i, j)) + courant_squared * &
                     (((own%height(i - 1, j) + own%height(i + 1, j)) + &
                       (own%height(i, j - 1) + own%height(i, j + 1))) - 4 * own%height(i, j))
      end do
    end do
    call move_alloc(own%height, own%previous)
    call move_alloc(next, own%height)
  end subroutine advance

  subroutine exchange(comm, nx, ny, field)
    integer, intent(in) :: comm, nx, ny
    real(real64), intent(inout) :: field(0:nx + 1, 0:ny + 1)
    call shift(comm, 0, +1, field(nx, 1:ny), field(0, 1:ny))
    call shift(comm, 0, -1, field(1, 1:ny), field(nx + 1, 1:ny))
    call shift(comm, 1, +1, field(1:nx, ny), field(1:nx, 0))
    call shift(comm, 1, -1, field(1:nx, 1), field(1:nx, ny + 1))
  end subroutine exchange

  ! At the membrane's edge nothing arrives, and the ghosts are 0.
  subroutine shift(comm, axis, direction, edge, ghosts)
    integer, intent(in) :: comm, axis, direction
    real(real64), intent(in) :: edge(:)
    real(real64), intent(out) :: ghosts(:)
    real(real64) :: sent(size(edge)), received(size(edge))
    integer :: source, destination, ierr
    sent = edge
    received = 0
    call MPI_Cart_shift(comm, axis, direction, source, destination, ierr)
    call MPI_Sendrecv(sent, size(sent), MPI_DOUBLE_PRECISION, destination, 0, &
                      received, size(received), MPI_DOUBLE_PRECISION, source, 0, &
                      comm, MPI_STATUS_IGNORE, ierr)
    ghosts = received
  end subroutine shift

end module membrane
